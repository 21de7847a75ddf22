#include <cmath>
#include <ranges>
#include <set>
#include <utility>

#include "ops/indexing.h"
#include "ops/interpolation.h"

namespace offramp::ops {
namespace {

constexpr std::int64_t kExactFloats = 1 << 24;

/// The first convergent of the continued fraction that rounds to `value`.
std::pair<std::int64_t, std::int64_t> simplest_fraction(float value) {
  require(value >= 1.0F / kExactFloats && value <= kExactFloats, "a scale cannot be {}", value);
  std::pair<std::int64_t, std::int64_t> earlier = {0, 1};
  std::pair<std::int64_t, std::int64_t> fraction = {1, 0};
  double rest = value;
  while (true) {
    const auto whole = static_cast<std::int64_t>(rest);
    earlier = std::exchange(fraction, {whole * fraction.first + earlier.first,
                                       whole * fraction.second + earlier.second});
    const double reached =
        static_cast<double>(fraction.first) / static_cast<double>(fraction.second);
    if (static_cast<float>(reached) == value) return fraction;
    rest = 1 / (rest - static_cast<double>(whole));
  }
}

/// Coordinates as `whole + part / unit`, with 0 <= part < unit.
struct Coordinates {
  const Value* whole;
  const Value* part;
  const Value* unit;
};

/// Resizes along one axis. Its arithmetic is exact, in integers, unless an operand is a float.
class AxisResizer {
 public:
  AxisResizer(Builder& b, const Resize& op, const Values& in, std::int64_t index)
      : b_(b),
        op_(op),
        index_(index),
        axis_(op.axes[index]),
        from_(in[0]->shape()[axis_]),
        to_(op.sizes[index]),
        numerator_(op.computed_scales ? b.slice(in[1], 0, index, 1) : b.size(op.numerators[index])),
        denominator_(number(op.computed_scales ? 1 : op.denominators[index])) {
    if (op.crops()) {
      crop(b.slice(in.back(), 1, index, 1));
    } else {
      locate();
    }
  }

  const Value* resized(const Value* x) const {
    const bool picks = op_.interpolation == Interpolation::Nearest;
    return picks ? gathered(x, clamped(nearest())) : blended(x);
  }

  /// Which results lie beyond the input, if it crops.
  const Value* outside(std::int64_t rank) const { return b_.along_axis(outside_, axis_, rank); }

 private:
  const Value* number(const Size& size) const {
    return b_.cast(b_.size(size), numerator_->dtype());
  }

  void locate() {
    using enum CoordinateMode;
    if (op_.coordinates == AlignCorners) {
      return split(b_.mul(b_.iota(to_), b_.size(from_ - 1)), b_.size(max(to_ - 1, 1)));
    }
    const Value* i = b_.cast(b_.iota(to_), numerator_->dtype());
    const Value* p = numerator_;
    const Value* q = denominator_;
    if (op_.coordinates == Asymmetric) return split(b_.mul(i, q), p);
    const Value* centre = b_.mul(b_.add(b_.add(i, i), 1), q);
    if (op_.coordinates == HalfPixelSymmetric) {
      centre = b_.add(centre, b_.sub(b_.mul(number(from_), p), b_.mul(number(to_), q)));
    } else if (op_.coordinates == PytorchHalfPixel) {
      centre = b_.select(b_.less(1, b_.size(to_)), centre, p);
    }
    split(centre, b_.add(p, p), op_.coordinates != TfHalfPixelForNn);
  }

  /// The divisor is even if a half is to be taken off the quotient.
  void split(const Value* dividend, const Value* divisor, bool less_a_half = false) {
    if (is_float(dividend->dtype())) {
      return split(b_.sub(b_.div(dividend, divisor), less_a_half ? 0.5 : 0));
    }
    if (less_a_half) dividend = b_.sub(dividend, b_.div(divisor, 2));
    const Value* whole = b_.binary(BinaryKind::FloorDiv, dividend, divisor);
    at_ = {whole, b_.sub(dividend, b_.mul(whole, divisor)), divisor};
  }

  void split(const Value* coordinates) {
    const Value* whole = b_.unary(UnaryKind::Floor, coordinates);
    at_ = {b_.cast(whole, DType::Int64), b_.sub(coordinates, whole), b_.scalar(1, whole->dtype())};
  }

  // The test for lying outside comes before any division, so a region's ends are exact.
  void crop(const Value* region) {
    constexpr DType kReal = DType::Float32;
    const auto side = [&](std::int64_t row) { return b_.reshape(b_.slice(region, 0, row, 1), {}); };
    const Value* steps = real_size(b_, max(to_ - 1, 1), kReal);
    const Value* i = b_.select(b_.less(1, b_.size(to_)), b_.cast(b_.iota(to_), kReal), 0.5);
    const Value* along = b_.add(b_.mul(side(0), b_.sub(steps, i)), b_.mul(side(1), i));
    const Value* beyond = b_.binary(BinaryKind::Or, b_.less(along, 0), b_.less(steps, along));
    outside_ = b_.binary(BinaryKind::And, beyond, b_.less(1, b_.size(from_)));
    split(b_.div(b_.mul(along, real_size(b_, from_ - 1, kReal)), steps));
  }

  const Value* nearest() const {
    const auto [whole, part, unit] = at_;
    const auto next_if = [&](const Value* condition) {
      return b_.add(at_.whole, b_.cast(condition, DType::Int64));
    };
    switch (op_.nearest) {
      case NearestMode::Floor: return whole;
      case NearestMode::Ceil: return next_if(b_.less(0, part));
      case NearestMode::RoundPreferFloor: return next_if(b_.less(unit, b_.add(part, part)));
      case NearestMode::RoundPreferCeil: return next_if(b_.less_equal(unit, b_.add(part, part)));
      case NearestMode::CeilIfShrinking: break;
    }
    return next_if(b_.binary(BinaryKind::And, b_.less(0, part), b_.less(numerator_, denominator_)));
  }

  const Value* blended(const Value* x) const {
    const auto real = [&](const Value* value) { return b_.cast(value, x->dtype()); };
    Size radius = filter_radius(op_.interpolation);
    if (op_.antialias) {
      const Size widened = radius * op_.denominators[index_];
      radius = max(radius, ceil_div(widened, max(op_.numerators[index_], 1)));
    }
    const Value* taps = b_.unsqueeze(b_.sub(b_.iota(radius * 2), b_.size(radius - 1)), {1});
    const Value* places = b_.add(at_.whole, taps);
    const Value* indices = clamped(places);

    const Value* offsets = b_.sub(real(taps), b_.div(real(at_.part), real(at_.unit)));
    if (op_.antialias) {
      offsets = b_.mul(offsets, b_.min(b_.div(real(numerator_), real(denominator_)), 1));
    }
    const Value* weights = filter_weight(b_, op_.interpolation, offsets, op_.cubic_coefficient);
    if (op_.exclude_outside) weights = b_.select(b_.equal(places, indices), weights, 0);
    if (op_.exclude_outside || op_.antialias) {
      const Value* total = b_.reduce(ReduceKind::Sum, weights, {0});
      weights = b_.div(weights, b_.select(b_.equal(total, 0), 1, total));
    }
    weights = b_.unsqueeze(weights, axes_between(2, x->rank() - axis_ + 1));
    const Value* terms = b_.mul(gathered(x, indices), weights);
    return b_.squeeze(b_.reduce(ReduceKind::Sum, terms, {axis_}), {axis_});
  }

  const Value* clamped(const Value* places) const {
    return b_.max(b_.min(places, b_.size(from_ - 1)), 0);
  }

  const Value* gathered(const Value* x, const Value* indices) const {
    return b_.call(Gather{axis_}, {x, indices});
  }

  Builder& b_;
  const Resize& op_;
  std::int64_t index_;
  std::int64_t axis_;
  Size from_;
  Size to_;
  const Value* numerator_;
  const Value* denominator_;
  Coordinates at_ = {};
  const Value* outside_ = nullptr;
};

}  // namespace

void Resize::add_axis(std::int64_t axis, const Size& from, const Size& to) {
  add_axis(axis, from, to, to, from);
}

void Resize::add_axis(std::int64_t axis, const Size& from, const Size& to, const Size& numerator,
                      const Size& denominator) {
  if (to == from && numerator == denominator && !computed_scales && !crops()) return;
  axes.push_back(axis);
  sizes.push_back(to);
  numerators.push_back(numerator);
  denominators.push_back(denominator);
}

Size scaled_extent(Symbols& symbols, const Size& extent, double scale, DType dtype) {
  const auto [numerator, denominator] = simplest_fraction(static_cast<float>(scale));
  const auto in_floats = [&](std::int64_t n) {
    const double product = dtype == DType::Float32
                               ? static_cast<float>(n) * static_cast<float>(scale)
                               : static_cast<double>(n) * scale;
    require(product < 0x1p62, "{} cannot be scaled by {}", n, scale);
    return static_cast<std::int64_t>(product);
  };
  if (extent.is_constant()) return in_floats(extent.constant());

  // Between two powers of two, the whole results fall short from some point on.
  const Size remainder = extent - floor_div(extent, denominator) * denominator;
  for (std::int64_t power = 1; power < kExactFloats; power *= 2) {
    const auto multiples = std::views::iota(power / numerator + 1, 2 * power / numerator + 1);
    const auto first_short = std::ranges::partition_point(
        multiples, [&](std::int64_t n) { return in_floats(n * denominator) >= n * numerator; });
    if (first_short == multiples.end()) continue;
    const Size distance =
        max(max(*first_short * denominator - extent, 0), extent - multiples.back() * denominator);
    symbols.require({1, Requirement::Relation::AtMost, remainder + distance,
                     fmt::format("an extent that varies, whose product with the scale {:g} must "
                                 "not round to just below a whole number",
                                 scale)});
  }
  return floor_div(extent * numerator, denominator);
}

void Resize::add_scaled_axis(std::int64_t axis, const Size& from, const Size& to, float scale) {
  const auto [numerator, denominator] = simplest_fraction(scale);
  // The scale then only gives the size, and more back ends take a ratio of sizes.
  if (coordinates == CoordinateMode::AlignCorners && !antialias && denominator != 1) {
    return add_axis(axis, from, to);
  }
  add_axis(axis, from, to, numerator, denominator);
}

Types Resize::infer(Operands& in) const {
  const auto count = std::ssize(axes);
  in.expect_count(1 + (computed_scales ? 1 : 0) + (crops() ? 1 : 0));
  if (computed_scales) in.expect_type(1, {DType::Float32, {count}});
  if (crops()) in.expect_type(in.size() - 1, {DType::Float32, {2, count}});
  require(std::ssize(sizes) == count && std::ssize(numerators) == count &&
              std::ssize(denominators) == count,
          "its sizes and scales do not fit the axes {}", axes);
  require(std::set(axes.begin(), axes.end()).size() == axes.size(), "the axes {} are not distinct",
          axes);
  require(interpolation == Interpolation::Nearest || in[0].dtype != DType::Bool,
          "{} interpolation is not defined on bool", interpolation);
  Type result = in[0];
  for (std::int64_t index = 0; index < count; ++index) {
    in.expect_axis(axes[index]);
    Size& extent = result.shape[axes[index]];
    in.at_most(0, sizes[index], "the extent of a resized axis");
    in.at_most(in.symbols().simplify(min(sizes[index], 1)), extent, "the extent to be resized");
    extent = sizes[index];
  }
  return {result};
}

Values Resize::decompose(Builder& b, const Values& in) const {
  const DType dtype = in[0]->dtype();
  const bool blends = interpolation != Interpolation::Nearest;
  const Value* y = blends ? b.cast(in[0], blending_type(dtype)) : in[0];
  Values outside;
  for (std::int64_t index = 0; index < std::ssize(axes); ++index) {
    const AxisResizer resizer(b, *this, in, index);
    y = resizer.resized(y);
    if (crops()) outside.push_back(resizer.outside(y->rank()));
  }
  for (const Value* mask : outside) y = b.select(mask, extrapolation, y);
  if (!blends) return {y};
  return {saturated(b, is_integer(dtype) ? b.unary(UnaryKind::Round, y) : y, dtype)};
}

}  // namespace offramp::ops
