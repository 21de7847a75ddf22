#include "precision/rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "support/parallel.h"
#include "tensor/dtype.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

/// The codes of one type, as floats. It is called for every weight, so it uses no table.
class Grid {
 public:
  explicit Grid(DType codes) : largest_(largest_code(codes)) {
    if (codes == DType::Float8E4M3) std::tie(least_normal_, step_) = std::pair(0x1p-6F, 0x1p-3F);
    if (codes == DType::Float4E2M1) std::tie(least_normal_, step_) = std::pair(1.0F, 0.5F);
    lowest_ = codes == DType::Int4 ? -largest_ - 1 : -largest_;
  }

  float largest() const { return largest_; }

  float nearest(float x) const {
    x = std::clamp(x, lowest_, largest_);
    const auto binade = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7f800000U);
    // Beside this, float32's last place is one step, so the sum rounds, with ties to even.
    const float large = std::max(binade, least_normal_) * step_ * 0x1.8p23F;
    return x + large - large;
  }

 private:
  float largest_;
  float lowest_ = 0;
  float least_normal_ = 128;  // Integers are spaced like the subnormals of such a float.
  float step_ = 0x1p-7F;
};

/// With 4 bits, it pays to clip the largest weights a little.
std::span<const float> shares_to_try(DType codes) {
  static constexpr std::array kShares = {1.0F, 0.93F, 0.86F, 0.79F, 0.72F};
  return std::span(kShares).first(bit_width(codes) < 8 ? kShares.size() : 1);
}

}  // namespace

float largest_code(DType codes) {
  if (is_float(codes)) return static_cast<float>(largest_float(codes));
  return std::ldexp(1.0F, bit_width(codes) - (is_signed_integer(codes) ? 1 : 0)) - 1;
}

float representable_scale(float scale, DType dtype) {
  const Minifloat& type = Minifloat::of(dtype);
  // The least of float16. Smaller ones would have no reciprocal even in float32.
  scale = std::max(scale, 0x1p-24F);
  const std::uint32_t bits = type.encode(scale);
  return static_cast<float>(type.decode(type.decode(bits) < scale ? bits + 1 : bits));
}

Rounded round_weights(std::span<const float> weights, Grouping grouping, DType codes,
                      DType scale_type) {
  const Grid grid(codes);
  const std::int64_t lanes = grouping.lanes;
  const std::int64_t span = grouping.members * lanes;
  Rounded result = {std::vector<float>(weights.size()),
                    std::vector<float>((weights.size() + span - 1) / span * lanes)};
  parallel_for(
      std::ssize(result.scales), grouping.members, [&](std::int64_t begin, std::int64_t end) {
        std::vector<float> members;
        for (std::int64_t index = begin; index < end; ++index) {
          const std::int64_t first = index / lanes * span + index % lanes;
          const std::int64_t last = std::min(first + span, std::ssize(weights));
          members.clear();
          for (std::int64_t at = first; at < last; at += lanes) members.push_back(weights[at]);
          const float largest =
              std::abs(std::ranges::max(members, {}, [](float x) { return std::abs(x); }));

          float& best = result.scales[index];
          double least = INFINITY;
          for (const float share : shares_to_try(codes)) {
            const float scale = representable_scale(share * largest / grid.largest(), scale_type);
            double loss = 0;
            for (const float x : members) loss += std::pow(grid.nearest(x / scale) * scale - x, 2);
            if (loss < least) std::tie(least, best) = std::pair(loss, scale);
          }
          for (std::int64_t at = first; at < last; at += lanes) {
            result.codes[at] = grid.nearest(weights[at] / best);
          }
        }
      });
  return result;
}

}  // namespace offramp::precision
