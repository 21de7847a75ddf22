// A Fourier transform as products by small matrices. The signals here are [count, samples, parts].

#include <bit>
#include <numbers>

#include "ops/interpolation.h"
#include "ops/movement.h"
#include "ops/pairs.h"
#include "ops/signal.h"
#include "tensor/elements.h"

namespace offramp::ops {
namespace {

/// Up to so many multiplications for each sample, one product costs less than two stages' traffic.
constexpr std::int64_t kMaxDirectWork = 850;
constexpr std::int64_t kUsualRadix = 64;
constexpr std::int64_t kMaxRadix = 512;
constexpr std::int64_t kMaxTabulated = 1 << 22;

/// The lengths of the stages, whose product is that of the transform.
using Radices = std::span<const Size>;

std::optional<Shape> radices_of(std::int64_t length) {
  const double count = std::ceil(std::log2(length) / std::log2(kUsualRadix));
  std::optional<Dims> radices = even_factors(length, kMaxRadix, static_cast<std::size_t>(count));
  return radices ? std::optional(to_shape(*radices)) : std::nullopt;
}

/// Those of a length of at least `least`.
Shape radices_to_hold(const Symbols& symbols, const Size& least) {
  if (least.is_constant()) {
    const auto length = std::bit_ceil(static_cast<std::uint64_t>(least.constant()));
    return radices_of(static_cast<std::int64_t>(length)).value();
  }
  // Sizes have no square root, but the lowest of some of its tangents is just above it.
  constexpr std::int64_t kFirst = 16;
  const auto tangent = [&](std::int64_t at) { return ceil_div(least, 2 * kFirst * at) + at / 2; };
  Size side = tangent(2);
  for (std::int64_t at = 4; at <= kMaxRadix; at *= 2) side = min(side, tangent(at));
  side = symbols.simplify(side);
  return {kFirst, side, side};
}

class Transformer {
 public:
  Transformer(Builder& b, DType dtype) : b_(b), dtype_(dtype) {}

  const Value* transform(const Value* x, const Size& length, const Size& bins, bool inverse) {
    if (!length.is_constant()) {
      const bool is_short = b_.symbols().known_at_most(length, kMaxRadix);
      return is_short ? stages(x, {&length, 1}, bins, inverse) : convolve(x, length, bins, inverse);
    }
    const Size work = x->shape()[1] * x->shape()[2] * bins * 2;
    if (b_.symbols().known_at_most(work, length * kMaxDirectWork)) {
      return stages(x, {&length, 1}, bins, inverse);
    }
    const std::optional<Shape> radices = radices_of(length.constant());
    return radices ? stages(x, *radices, bins, inverse) : convolve(x, length, bins, inverse);
  }

 private:
  /// Cooley and Tukey's: the samples are a matrix, whose columns are transformed, turned by
  /// twiddles, and then its rows. Rows of padding and bins that nobody wants are left out.
  const Value* stages(const Value* x, Radices radices, const Size& bins, bool inverse) {
    const Size count = x->shape()[0];
    const Size samples = x->shape()[1];
    const Size parts = x->shape()[2];
    const Size length = product(radices);
    if (radices.size() == 1) return pairs::matmul(b_, x, roots(samples, bins, length, inverse));

    const Size& first = radices[0];
    const Size rest = product(radices.subspan(1));
    const bool is_fixed = is_static(Shape{samples, bins, length});
    const Size rows = is_fixed ? ceil_div(samples, rest) : first;
    const Size kept = is_fixed ? ceil_div(bins, first) : rest;
    x = pad(b_, x, {0, 0, 0}, {0, rows * rest - samples, 0});
    x = reordered(x, {count, rows, rest, parts}, {count * rest, rows, parts});
    x = b_.reshape(stages(x, {&first, 1}, first, inverse), {count, rest, first, 2});
    x = pairs::multiply(b_, x, roots(rest, first, length, inverse));
    x = reordered(x, x->shape(), {count * first, rest, 2});
    x = stages(x, radices.subspan(1), kept, inverse);
    return b_.slice(reordered(x, {count, first, kept, 2}, {count, kept * first, 2}), 1, 0, bins);
  }

  /// Bluestein's: a transform of any length is a convolution with a chirp.
  const Value* convolve(const Value* x, const Size& length, const Size& bins, bool inverse) {
    const Size samples = x->shape()[1];
    const Shape radices = radices_to_hold(b_.symbols(), samples + bins);
    const Size size = product(radices);
    const Value* filter = b_.with_rank(chirp(size, bins, length, !inverse), 3);
    filter = b_.div(stages(filter, radices, size, false), real_size(b_, size, dtype_));
    const Value* turns = chirp(samples, samples, length, inverse);
    x = x->shape()[2] == 1 ? b_.mul(x, turns) : pairs::multiply(b_, x, turns);
    x = stages(pairs::multiply(b_, stages(x, radices, size, false), filter), radices, bins, true);
    return pairs::multiply(b_, x, chirp(bins, bins, length, inverse));
  }

  const Value* reordered(const Value* x, const Shape& matrices, const Shape& result) {
    return b_.reshape(b_.swap_axes(b_.reshape(x, matrices), 1, 2), result);
  }

  /// The root of unity of that order, to the power of the row times the column.
  const Value* roots(const Size& rows, const Size& columns, const Size& order, bool inverse) {
    if (!is_tabulated({rows, columns}, order)) {
      const Value* row = b_.unsqueeze(b_.iota(rows), {1});
      return computed(b_.mul(row, b_.iota(columns)), order, inverse);
    }
    const std::int64_t width = columns.constant();
    return tabulated({rows.constant(), width}, order.constant(), inverse,
                     [&](std::int64_t at) { return at / width * (at % width); });
  }

  /// The root of twice that order, to the square of each index. From `turn` on, those are negative.
  const Value* chirp(const Size& count, const Size& turn, const Size& length, bool inverse) {
    if (!is_tabulated({count}, length) || !turn.is_constant()) {
      const Value* index = b_.iota(count);
      index = b_.select(b_.less(index, b_.size(turn)), index, b_.sub(b_.size(count), index));
      return computed(b_.mul(index, index), length * 2, inverse);
    }
    return tabulated({count.constant()}, length.constant() * 2, inverse, [&](std::int64_t at) {
      const std::int64_t index = at < turn.constant() ? at : count.constant() - at;
      return index * index;
    });
  }

  static bool is_tabulated(const Shape& shape, const Size& order) {
    return is_static(shape) && order.is_constant() && product(shape).constant() <= kMaxTabulated;
  }

  const Value* computed(const Value* powers, const Size& order, bool inverse) {
    const Value* turns = b_.cast(b_.binary(BinaryKind::Rem, powers, b_.size(order)), dtype_);
    turns = b_.div(turns, real_size(b_, order, dtype_));
    // A GPU's sine is most exact near zero.
    turns = b_.sub(turns, b_.unary(UnaryKind::Round, turns));
    const Value* angles = b_.mul(turns, (inverse ? 2 : -2) * std::numbers::pi);
    const Value* cosines = b_.unary(UnaryKind::Cos, angles);
    return pairs::join(b_, cosines, b_.unary(UnaryKind::Sin, angles));
  }

  const Value* tabulated(Dims shape, std::int64_t order, bool inverse,
                         const std::function<std::int64_t(std::int64_t)>& power_at) {
    std::vector<double> parts;
    for (std::int64_t at = 0; at < element_count(shape); ++at) {
      const std::int64_t power = power_at(at) % order;
      const double turns = static_cast<double>(power) / static_cast<double>(order);
      const double angle = (inverse ? 2 : -2) * std::numbers::pi * turns;
      parts.insert(parts.end(), {std::cos(angle), 2 * power == order ? 0 : std::sin(angle)});
    }
    shape.push_back(2);
    return b_.constant(make_tensor(dtype_, shape, parts));
  }

  Builder& b_;
  DType dtype_;
};

}  // namespace

std::optional<Dims> even_factors(std::int64_t length, std::int64_t largest_prime,
                                 std::size_t count) {
  Dims primes;
  for (std::int64_t prime = 2; prime <= std::min(largest_prime, length); ++prime) {
    for (; length % prime == 0; length /= prime) primes.insert(primes.begin(), prime);
  }
  if (length != 1) return std::nullopt;
  Dims factors(count, 1);
  for (const std::int64_t prime : primes) *std::ranges::min_element(factors) *= prime;
  std::erase(factors, 1);
  return factors;
}

Values Dft::decompose(Builder& b, const Values& in) const {
  const Value* x = b.widen(in[0]);
  Shape shape = x->shape();
  const Size count = product(std::span(shape).first(shape.size() - 2));
  x = b.reshape(x, {count, shape.end()[-2], shape.back()});
  shape.end()[-2] = bins;
  shape.back() = 2;
  const Value* y = Transformer(b, x->dtype()).transform(x, length, bins, inverse);
  if (x->shape()[2] == 1) {
    // Rounding must not decide whether the angle of a real bin is pi or -pi.
    const Value* twice = b.mul(b.iota(bins), 2);
    const Value* is_real =
        b.binary(BinaryKind::Or, b.equal(twice, 0), b.equal(twice, b.size(length)));
    y = b.select(pairs::join(b, b.scalar(0, DType::Bool), is_real), 0, y);
  }
  return {b.cast(b.reshape(y, shape), in[0]->dtype())};
}

}  // namespace offramp::ops
