#include "precision/packing/blocks.h"

#include <atomic>

#include "precision/grid.h"
#include "precision/packing/feedback.h"
#include "support/parallel.h"
#include "tensor/dtype.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

template <class Body>
void for_lanes(const Body& body) {
#pragma omp simd
  for (std::int64_t lane = 0; lane < kLanes; ++lane) body(lane);
}

/// One block of each row of a strip.
struct Fit {
  Lanes scales = {};
  Lanes zero_points = {};
};

/// Shares of the scale that just holds a block. With 4 bits it pays to clip its largest weights a
/// little. A float's steps repeat with each octave, and may be shifted to meet the weights that
/// matter.
std::vector<float> shares_to_try(DType codes) {
  switch (codes) {
    case DType::Int8: return {};
    case DType::Float4E2M1: return {1, 1.04F, 0.96F, 0.92F, 0.88F, 0.82F, 0.75F, 1.2F, 1.5F};
    case DType::Float8E4M3:
      return {1,     1.03F, 1.06F, 1.11F, 1.17F, 1.22F, 1.28F, 1.34F,
              1.41F, 1.48F, 1.56F, 1.64F, 1.72F, 1.81F, 1.9F};
    default: return {1, 1.04F, 0.96F, 0.92F, 0.88F, 0.82F, 0.75F};
  }
}

/// Two 4-bit codes share a byte. The earlier must be put first.
void put(const Tensor& target, bool is_half_a_byte, std::int64_t index, std::uint8_t bits) {
  std::uint8_t& byte = target.data<std::uint8_t>()[is_half_a_byte ? index / 2 : index];
  byte = is_half_a_byte && index % 2 == 1 ? byte | bits << 4 : bits;
}

class Packer {
 public:
  Packer(const Matrix& matrix, const Format& format, const Moments& seen, const Packed& result)
      : matrix_(matrix),
        format_(format),
        result_(result),
        grid_(format.codes),
        has_four_bits_(bit_width(format.codes) == 4),
        importance_(seen.importance()),
        feedback_(seen, result.factors) {
    importance_.resize(matrix.depth(), 1);
    for (std::size_t channel = 0; channel < result.factors.size(); ++channel) {
      importance_[channel] *= result.factors[channel] * result.factors[channel];
    }
  }

  /// Returns whether the weights are finite.
  bool pack_strip(std::int64_t first) const {
    std::vector<Lanes> weights = matrix_.strip(first);
    Lanes faults = {};
    for (std::size_t channel = 0; channel < weights.size(); ++channel) {
      const float divisor = result_.factors.empty() ? 1 : result_.factors[channel];
      for_lanes([&](auto lane) { faults[lane] += (weights[channel][lane] /= divisor) * 0; });
    }
    if (faults != Lanes()) return false;

    const std::int64_t size = format_.block_size;
    std::vector<Fit> fits;
    for (std::int64_t start = 0; start < std::ssize(weights); start += size) {
      fits.push_back(fit(std::span(weights).subspan(start, size), &importance_[start]));
    }
    store(first, rounded(std::move(weights), fits), fits);
    return true;
  }

 private:
  Fit fit(std::span<const Lanes> block, const float* importance) const {
    Lanes low = {};
    Lanes high = {};
    for (const Lanes& weights : block) {
      for_lanes([&](auto lane) {
        const float weight = weights[lane];
        low[lane] = weight < low[lane] ? weight : low[lane];
        high[lane] = weight > high[lane] ? weight : high[lane];
      });
    }
    Fit widest;
    Lanes middle = {};
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      const float scale = result_.zero_points
                              ? high[lane] / grid_.largest() - low[lane] / grid_.largest()
                              : std::max(high[lane] / grid_.largest(), low[lane] / grid_.lowest());
      widest.scales[lane] = std::max(scale, 0x1p-100F);
      middle[lane] = (high[lane] + low[lane]) / 2 / widest.scales[lane];
    }
    Fit best = shares_.empty() ? widest : search(block, importance, widest.scales, middle);
    for (float& scale : best.scales) scale = representable_scale(scale, format_.scales);
    return best;
  }

  /// Each trial gives codes, and those the scale that suits them best. `middle` is that of the
  /// block's range, in steps of `widest`.
  Fit search(std::span<const Lanes> block, const float* importance, const Lanes& widest,
             const Lanes& middle) const {
    const Grid grid = grid_;
    Fit best = {widest};
    Lanes least;
    least.fill(INFINITY);
    const auto attempt = [&](float share, const Lanes& zero_points) {
      Lanes inverses;
      Lanes losses = {};
      Lanes products = {};
      Lanes squares = {};
      for_lanes([&](auto lane) { inverses[lane] = 1 / (widest[lane] * share); });
      for (std::size_t channel = 0; channel < block.size(); ++channel) {
        for_lanes([&](auto lane) {
          const float exact = block[channel][lane] * inverses[lane];
          const float steps = grid.nearest(exact + zero_points[lane]) - zero_points[lane];
          const float error = steps - exact;
          losses[lane] += importance[channel] * error * error;
          products[lane] += importance[channel] * steps * error;
          squares[lane] += importance[channel] * steps * steps;
        });
      }
      for (std::int64_t lane = 0; lane < kLanes; ++lane) {
        const float excess = products[lane] / std::max(squares[lane], 1e-30F);
        const float loss = share * share * (losses[lane] - excess * products[lane]);
        const bool wins = loss < least[lane];
        least[lane] = wins ? loss : least[lane];
        best.scales[lane] = wins ? widest[lane] * share * (1 - excess) : best.scales[lane];
        best.zero_points[lane] = wins ? zero_points[lane] : best.zero_points[lane];
      }
    };
    for (const float share : shares_) {
      if (!result_.zero_points) {
        attempt(share, {});
        continue;
      }
      for (const float side : {-0.5F, 0.5F}) {
        Lanes zero_points;
        for_lanes([&](auto lane) {
          zero_points[lane] = grid.nearest(grid.largest() / 2 - middle[lane] / share + side);
        });
        attempt(share, zero_points);
      }
    }
    return best;
  }

  std::vector<Lanes> rounded(std::vector<Lanes> weights, std::span<const Fit> fits) const {
    const Grid grid = grid_;
    std::vector<Lanes> errors(weights.size());
    for (std::int64_t channel = 0; channel < std::ssize(weights); ++channel) {
      Lanes wanted = weights[channel];
      const std::span<const float> shares = feedback_.shares(channel);
      const Lanes* earlier = &errors[channel - shares.size()];
      for (std::size_t index = 0; index < shares.size(); ++index) {
        for_lanes([&](auto lane) { wanted[lane] += shares[index] * earlier[index][lane]; });
      }
      const Fit& fit = fits[channel / format_.block_size];
      for_lanes([&](auto lane) {
        const float code = grid.nearest(wanted[lane] / fit.scales[lane] + fit.zero_points[lane]);
        errors[channel][lane] =
            weights[channel][lane] - (code - fit.zero_points[lane]) * fit.scales[lane];
        weights[channel][lane] = code;
      });
    }
    return weights;
  }

  void store(std::int64_t first, std::span<const Lanes> codes, std::span<const Fit> fits) const {
    const Grid grid = grid_;
    for (std::int64_t row = first; row < std::min(first + kLanes, matrix_.rows()); ++row) {
      std::int64_t index = row * std::ssize(codes);
      for (const Lanes& channel : codes) {
        put(result_.codes, has_four_bits_, index++, grid.bits_of(channel[row - first]));
      }
      index = row * std::ssize(fits);
      for (const Fit& fit : fits) {
        if (result_.zero_points) {
          put(*result_.zero_points, has_four_bits_, index,
              grid.bits_of(fit.zero_points[row - first]));
        }
        result_.scales.data<std::uint16_t>()[index++] = scale_type_.encode(fit.scales[row - first]);
      }
    }
  }

  const Matrix& matrix_;
  const Format format_;
  const Packed& result_;
  const Grid grid_;
  const Minifloat& scale_type_ = Minifloat::of(format_.scales);
  const std::vector<float> shares_ = shares_to_try(format_.codes);
  const bool has_four_bits_;
  std::vector<float> importance_;
  const Feedback feedback_;
};

}  // namespace

std::optional<Packed> pack_blocks(const Matrix& matrix, const Format& format, const Moments& seen,
                                  std::vector<float> factors) {
  Dims blocks = matrix.shape();
  blocks.back() /= format.block_size;
  Packed result = {Tensor(format.codes, matrix.shape()), Tensor(format.scales, blocks)};
  if (is_unsigned_integer(format.codes)) result.zero_points = Tensor(format.codes, blocks);
  result.factors = std::move(factors);

  constexpr std::int64_t kOperationsForAWeight = 64;
  const Packer packer(matrix, format, seen, result);
  std::atomic<bool> is_finite = true;
  parallel_for((matrix.rows() + kLanes - 1) / kLanes,
               kLanes * matrix.depth() * kOperationsForAWeight,
               [&](std::int64_t begin, std::int64_t end) {
                 for (; begin < end; ++begin) {
                   if (!packer.pack_strip(begin * kLanes)) is_finite = false;
                 }
               });
  return is_finite ? std::optional(result) : std::nullopt;
}

}  // namespace offramp::precision
