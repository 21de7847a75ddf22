#include "ops/indexing.h"
#include "ops/interpolation.h"
#include "ops/movement.h"

namespace offramp::ops {
namespace {

constexpr double kCubicCoefficient = -0.75;

/// Keeps infinities out of the indices, and leaves int64 room for arithmetic on them.
constexpr double kFarthest = 0x1p40;

/// The elements that each point reads, and their weights: [batch, points, taps].
struct Taps {
  const Value* places;
  const Value* weights;
};

Taps taps_along_axis(Builder& b, const GridSample& op, const Value* grid, const Size& extent) {
  const DType real = grid->dtype();
  const Value* at = grid;
  if (op.normalized) {
    const Value* length = real_size(b, op.align_corners ? extent - 1 : extent, real);
    at = b.mul(b.sub(b.mul(b.add(grid, 1), length), op.align_corners ? 0 : 1), 0.5);
  }
  at = b.min(b.max(at, -kFarthest), kFarthest);
  if (op.interpolation == Interpolation::Nearest) {
    return {b.cast(b.unary(UnaryKind::Round, at), DType::Int64), nullptr};
  }
  const std::int64_t radius = filter_radius(op.interpolation);
  const Value* steps = b.sub(b.iota(2 * radius), b.size(radius - 1));
  const Value* whole = b.unary(UnaryKind::Floor, at);
  const Value* offsets = b.sub(b.cast(steps, real), b.sub(at, whole));
  return {b.add(b.cast(whole, DType::Int64), steps),
          filter_weight(b, op.interpolation, offsets, kCubicCoefficient)};
}

/// The index that each place stands for, which is `nowhere` for one that reads as zero.
const Value* padded(Builder& b, const GridSample& op, const Value* places, const Size& extent,
                    const Value* nowhere) {
  if (op.padding == GridPadding::Reflection) {
    const Size period = op.align_corners ? max(extent * 2 - 2, 1) : extent * 2;
    const Value* phase = b.binary(BinaryKind::Mod, places, b.size(period));
    return b.min(phase, b.sub(b.size(op.align_corners ? period : period - 1), phase));
  }
  const Value* clamped = b.max(b.min(places, b.size(extent - 1)), 0);
  if (op.padding == GridPadding::Border) return clamped;
  return b.select(b.equal(places, clamped), places, nowhere);
}

/// Combines each tap of `left` with each of `right`.
const Value* all_pairs(Builder& b, BinaryKind kind, const Value* left, const Value* right) {
  const Value* pairs = b.binary(kind, b.unsqueeze(left, {3}), b.unsqueeze(right, {2}));
  const Shape& shape = pairs->shape();
  return b.reshape(pairs, {shape[0], shape[1], shape[2] * shape[3]});
}

}  // namespace

Types GridSample::infer(Operands& in) const {
  in.expect_count(2);
  in.expect_float(1);
  require(in[0].rank() >= 3, "{} has no spatial axes", in[0]);
  require(interpolation == Interpolation::Nearest || in[0].dtype != DType::Bool,
          "{} interpolation is not defined on bool", interpolation);
  in.expect_rank(1, in[0].rank());
  const Shape& grid = in[1].shape;
  in.equal(grid.back(), in[0].rank() - 2, "the counts of coordinates and of spatial axes");
  Shape shape = {in.equal(in[0].shape[0], grid[0], "the batches of the input and of the grid"),
                 in[0].shape[1]};
  for (std::int64_t axis = 2; axis < in[0].rank(); ++axis) {
    in.at_most(1, in[0].shape[axis], "the extent of a sampled axis");
    shape.push_back(grid[axis - 1]);
  }
  return {{in[0].dtype, shape}};
}

Values GridSample::decompose(Builder& b, const Values& in) const {
  const Shape& shape = in[0]->shape();
  const Size& batch = shape[0];
  const Size& channels = shape[1];
  const std::int64_t count = in[0]->rank() - 2;
  const Size plane = product(std::span(shape).subspan(2));
  Shape result = in[1]->shape();
  result.pop_back();
  const Size points = product(std::span(result).subspan(1));
  result[0] = batch;
  result.insert(result.begin() + 1, channels);

  // The input becomes a table with a row for each position, and a last one of zeros.
  const bool blends = interpolation != Interpolation::Nearest;
  const DType dtype = blends ? blending_type(in[0]->dtype()) : in[0]->dtype();
  const Value* table = b.reshape(b.cast(in[0], dtype), {batch, channels, plane});
  table = b.reshape(b.swap_axes(table, 1, 2), {batch * plane, channels});
  table = pad(b, table, {0, 0}, {1, 0});
  const Value* last_row = b.size(batch * plane);

  const Value* grid = b.reshape(b.widen(in[1]), {batch, points, count});
  const Value* rows = b.along_axis(b.iota(batch), 0, 3);
  const Value* weights = nullptr;
  for (std::int64_t axis = 0; axis < count; ++axis) {
    const Size& extent = shape[axis + 2];
    const Taps taps = taps_along_axis(b, *this, b.slice(grid, 2, count - 1 - axis, 1), extent);
    const Value* indices = padded(b, *this, taps.places, extent, last_row);
    rows = b.min(all_pairs(b, BinaryKind::Add, b.mul(rows, b.size(extent)), indices), last_row);
    if (!blends) continue;
    weights = axis == 0 ? taps.weights : all_pairs(b, BinaryKind::Mul, weights, taps.weights);
  }

  const Value* y = b.call(Gather{0}, {table, rows});
  if (blends) {
    y = b.reduce(ReduceKind::Sum, b.mul(y, b.unsqueeze(b.cast(weights, dtype), {3})), {2});
    y = saturated(b, y, in[0]->dtype());
  }
  return {b.reshape(b.swap_axes(b.squeeze(y, {2}), 1, 2), result)};
}

const Value* affine_grid(Builder& b, const Value* theta, const Shape& extents, bool align_corners) {
  const std::int64_t count = std::ssize(extents);
  require(is_float(theta->dtype()) && theta->rank() == 3,
          "theta must be a batch of matrices of floats, but is {}", theta->type);
  b.symbols().unify(theta->shape()[1], count, "the counts of theta's rows and of spatial axes");
  b.symbols().unify(theta->shape()[2], count + 1, "the counts of theta's columns and of terms");

  const Value* wide = b.widen(theta);
  const DType real = wide->dtype();
  Shape spread(count + 2, 1);
  spread.front() = theta->shape()[0];
  spread.back() = count;
  const auto column = [&](std::int64_t index) {
    return b.reshape(b.slice(wide, 2, index, 1), spread);
  };
  const Value* grid = column(count);
  for (std::int64_t axis = 0; axis < count; ++axis) {
    const Size& extent = extents[axis];
    const Value* doubled = b.cast(b.sub(b.mul(b.iota(extent), 2), b.size(extent - 1)), real);
    const Value* length = real_size(b, align_corners ? max(extent - 1, 1) : extent, real);
    const Value* line = b.along_axis(b.div(doubled, length), axis + 1, count + 2);
    grid = b.add(grid, b.mul(line, column(count - 1 - axis)));
  }
  return b.cast(grid, theta->dtype());
}

}  // namespace offramp::ops
