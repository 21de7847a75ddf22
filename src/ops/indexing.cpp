#include "ops/indexing.h"

#include "ops/builder.h"

namespace offramp::ops {
namespace {

/// An int64 number for each item of the batch, laid along the batch axis of `x`.
const Value* per_item(Builder& b, const Value* numbers, const Value* x, std::int64_t batch_axis) {
  require(is_integer(numbers->dtype()) && numbers->rank() == 1,
          "it needs an integer for each item of the batch, but has {}", numbers->type);
  b.symbols().unify(numbers->shape()[0], x->shape()[batch_axis], "the sizes of the batch");
  return b.along_axis(b.cast(numbers, DType::Int64), batch_axis, x->rank());
}

const Value* positions_along(Builder& b, const Value* x, std::int64_t axis) {
  return b.along_axis(b.iota(x->shape().at(axis)), axis, x->rank());
}

const Value* offsets_in(Builder& b, const Value* matrices) {
  const Shape& shape = matrices->shape();
  require(shape.size() >= 2, "it needs matrices, but has {}", matrices->type);
  return diagonal_offsets(b, shape[shape.size() - 2], shape.back());
}

}  // namespace

void expect_element_indices(Operands& in, std::int64_t axis) {
  in.expect_axis(axis);
  in.expect_indices(1);
  in.expect_rank(1, in[0].rank());
  for (std::int64_t other = 0; other < in[0].rank(); ++other) {
    if (other != axis) in.at_most(in[1].shape[other], in[0].shape[other], "an extent of indices");
  }
}

Shape picked_shape(Operands& in, std::int64_t batch_axes) {
  in.expect_indices(1);
  const Shape& data = in[0].shape;
  Shape shape = in[1].shape;
  require(batch_axes >= 0 && batch_axes < std::min(in[0].rank(), in[1].rank()),
          "{} cannot be indexed by {} after {} batch axes", in[0], in[1], batch_axes);
  const std::int64_t depth = shape.back().constant();
  require(depth >= 1 && depth <= in[0].rank() - batch_axes,
          "{} cannot take {} coordinates after {} batch axes", in[0], depth, batch_axes);
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    shape[axis] = in.equal(data[axis], shape[axis], "the batch extents of data and indices");
  }
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + batch_axes + depth, data.end());
  return shape;
}

const Value* one_hot(Builder& b, const Value* indices, const Size& depth, std::int64_t axis) {
  indices = b.unsqueeze(b.cast(indices, DType::Int64), {axis});
  return b.equal(indices, b.along_axis(b.iota(depth), axis, indices->rank()));
}

const Value* diagonal_offsets(Builder& b, const Size& rows, const Size& columns) {
  const Value* row = b.along_axis(b.iota(rows), 0, 2);
  return b.sub(b.along_axis(b.iota(columns), 1, 2), row);
}

const Value* upper_triangle(Builder& b, const Value* x, const Value* diagonal) {
  return b.select(b.less(offsets_in(b, x), diagonal), 0, x);
}

const Value* lower_triangle(Builder& b, const Value* x, const Value* diagonal) {
  return b.select(b.less(diagonal, offsets_in(b, x)), 0, x);
}

const Value* write_at(Builder& b, const Value* cache, const Value* update, const Value* starts,
                      std::int64_t axis, bool wraps) {
  require(axis > 0 && axis < cache->rank() && update->rank() == cache->rank(),
          "{} cannot be written into {} along axis {}", update->type, cache->type, axis);
  const Size& room = cache->shape()[axis];
  b.symbols().require(
      {update->shape()[axis], Requirement::Relation::AtMost, room, "the length of an update"});
  for (std::int64_t other = 0; other < cache->rank(); ++other) {
    if (other == axis) continue;
    b.symbols().unify(cache->shape()[other], update->shape()[other],
                      "the other extents of a cache and its update");
  }
  const Value* first = per_item(b, starts, update, 0);
  const Value* places = b.add(first, positions_along(b, update, axis));
  if (wraps) places = b.binary(BinaryKind::Mod, places, b.size(room));
  return b.call(ScatterElements{.axis = axis, .wraps = false},
                {cache, b.broadcast(places, update->shape()), update});
}

const Value* reverse_prefixes(Builder& b, const Value* x, const Value* lengths,
                              std::int64_t batch_axis, std::int64_t axis) {
  require(batch_axis != axis, "axis {} cannot hold both the batch and the sequences", axis);
  const Value* own = positions_along(b, x, axis);
  const Value* mirrored = b.sub(b.sub(per_item(b, lengths, x, batch_axis), 1), own);
  const Value* sources = b.select(b.less(mirrored, 0), own, mirrored);
  return b.call(GatherElements{axis}, {x, b.broadcast(sources, x->shape())});
}

}  // namespace offramp::ops
