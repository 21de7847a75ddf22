#include "ops/pooling.h"

#include <cmath>

#include "ops/indexing.h"

// A window is a box, so pooling can take one axis after another.

namespace offramp::ops {
namespace {

/// The windows of a pool along one spatial axis.
class Windows {
 public:
  Windows(Builder& b, const Pool& op, const Value* x, std::int64_t spatial_axis)
      : b_(b),
        axis_(spatial_axis + 2),
        rank_(x->rank()),
        extent_(x->shape()[axis_]),
        padding_after_(op.pads_after[spatial_axis]) {
    const WindowAxis<> window = window_axis(op, spatial_axis);
    const Value* taps = b.unsqueeze(b.iota(window.kernel), {1});
    places_ = window_places(b, window, b.iota(pooled_shape(b, op, x)[axis_]), taps);
    indices_ = b.max(b.min(places_, b.size(extent_ - 1)), 0);
  }

  /// `x` with the axis replaced by [elements of a window, windows].
  const Value* unfold(const Value* x) const { return b_.call(Gather{axis_}, {x, indices_}); }

  /// Which unfolded elements lie in the input, and which in the input or its padding.
  const Value* inside() const { return stretched(b_.equal(places_, indices_)); }
  const Value* inside_padding() const {
    return stretched(b_.less(places_, b_.size(extent_ + padding_after_)));
  }

  /// Reduces each window. The axis of its elements stays.
  const Value* reduce(ReduceKind kind, const Value* unfolded) const {
    return b_.reduce(kind, b_.with_rank(unfolded, rank_ + 1), {axis_});
  }

  const Value* fold(const Value* reduced) const { return b_.squeeze(reduced, {axis_}); }

 private:
  const Value* stretched(const Value* table) const {
    return b_.unsqueeze(table, axes_between(2, rank_ - axis_ + 1));
  }

  Builder& b_;
  std::int64_t axis_;
  std::int64_t rank_;
  Size extent_;
  Size padding_after_;
  const Value* places_ = nullptr;
  const Value* indices_ = nullptr;
};

/// What padding counts as in a maximum.
double lowest(DType dtype) {
  if (is_float(dtype)) return -INFINITY;
  return is_signed_integer(dtype) ? -std::ldexp(1, bit_width(dtype) - 1) : 0;
}

/// Floats hold narrow integers exactly, and more back ends pool them.
const Value* as_float_if_narrow(Builder& b, const Value* x) {
  return is_integer(x->dtype()) && bit_width(x->dtype()) <= 16 ? b.cast(x, DType::Float32) : x;
}

const Value* power(Builder& b, const Value* x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return b.mul(x, x);
  return exponent == 0.5 ? b.unary(UnaryKind::Sqrt, x) : b.binary(BinaryKind::Pow, x, exponent);
}

const Value* magnitude_to_the(Builder& b, const Value* x, double p) {
  require(p > 0, "p must be positive, but is {}", p);
  require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
  return power(b, b.unary(UnaryKind::Abs, b.widen(x)), p);
}

}  // namespace

const Value* window_places(Builder& b, const WindowAxis<>& window, const Value* windows,
                           const Value* taps) {
  const Value* starts = b.sub(b.mul(windows, b.size(window.stride)), b.size(window.before));
  return b.add(b.mul(taps, b.size(window.dilation)), starts);
}

Shape pooled_shape(Builder& b, const Pool& op, const Value* x) {
  const Bodies none;
  Operands operands({{DType::Float32, x->shape()}}, none, b.symbols());
  return op.infer(operands)[0].shape;
}

Values Pool::decompose(Builder& b, const Values& in) const {
  const DType dtype = in[0]->dtype();
  if (const Value* x = as_float_if_narrow(b, in[0]); x != in[0]) {
    return {b.cast(b.max(b.call(*this, {x}), lowest(dtype)), dtype)};
  }
  const Value* y = kind == PoolKind::Max ? in[0] : b.widen(in[0]);
  for (std::int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
    const Windows windows(b, *this, in[0], axis);
    if (kind == PoolKind::Max) {
      y = b.select(windows.inside(), windows.unfold(y), lowest(dtype));
      y = windows.fold(windows.reduce(ReduceKind::Max, y));
    } else {
      const Value* counted = count_padding ? windows.inside_padding() : windows.inside();
      const Value* count = windows.reduce(ReduceKind::Sum, b.cast(counted, y->dtype()));
      y = b.select(windows.inside(), windows.unfold(y), 0);
      y = windows.fold(b.div(windows.reduce(ReduceKind::Sum, y), count));
    }
  }
  return {b.cast(y, dtype)};
}

const Value* max_pool_indices(Builder& b, const Pool& op, const Value* x) {
  x = as_float_if_narrow(b, x);
  const Shape spatial(x->shape().begin() + 2, x->shape().end());
  const Value* last = b.size(product(spatial) - 1);
  const Value* indices = b.with_rank(b.reshape(b.iota(product(spatial)), spatial), x->rank());
  // The first of equal numbers wins, but the last NaN, so a NaN's index counts down from -1.
  const auto mirrored = [&](const Value* index) { return b.sub(b.size(-1), index); };
  indices = b.select(b.equal(x, x), indices, mirrored(indices));
  const Value* values = x;
  for (std::int64_t axis = 0; axis < std::ssize(spatial); ++axis) {
    const Windows windows(b, op, x, axis);
    const Value* seen = b.select(windows.inside(), windows.unfold(values), lowest(x->dtype()));
    const Value* largest = windows.reduce(ReduceKind::Max, seen);
    // NaN is the maximum of any window that holds it, but does not equal itself.
    const Value* wins = b.select(b.equal(seen, seen), b.equal(seen, largest), 1);
    wins = b.binary(BinaryKind::And, wins, windows.inside());
    indices = b.select(wins, windows.unfold(indices), last);
    indices = windows.fold(windows.reduce(ReduceKind::Min, indices));
    values = windows.fold(largest);
  }
  return b.max(indices, mirrored(indices));
}

const Value* max_unpool(Builder& b, const Value* x, const Value* indices, const Shape& shape) {
  const Shape flat = {product(x->shape())};
  const Value* zeros = b.full({product(shape)}, 0, x->dtype());
  return b.reshape(b.call(ScatterElements{.wraps = false},
                          {zeros, b.reshape(indices, flat), b.reshape(x, flat)}),
                   shape);
}

const Value* lp_pool(Builder& b, Pool op, const Value* x, double p) {
  // With the overhang as padding, and the padding counted, each average divides by the same.
  const Shape result = pooled_shape(b, op, x);
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    op.pads_after[axis] = op.padding_with_overhang(axis, x->shape()[axis + 2], result[axis + 2]);
  }
  op.kind = PoolKind::Average;
  op.ceil_mode = false;
  op.count_padding = true;
  const auto count = static_cast<double>(product(to_shape(op.kernel)).constant());
  const Value* sums = b.mul(b.call(op, {magnitude_to_the(b, x, p)}), count);
  return b.cast(power(b, sums, 1 / p), x->dtype());
}

const Value* global_lp_pool(Builder& b, const Value* x, double p) {
  const Axes spatial = axes_between(2, x->rank());
  const Value* sums = b.reduce(ReduceKind::Sum, magnitude_to_the(b, x, p), spatial);
  return b.cast(power(b, sums, 1 / p), x->dtype());
}

}  // namespace offramp::ops
