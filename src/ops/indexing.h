#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// An index out of range is an error. A negative one counts from the end if the node `wraps`, and is
// otherwise out of range.

namespace offramp::ops {

/// The facts of an operator whose second operand picks elements of its first.
inline Facts picking_facts(const Indexing& indexing, bool moves_data = true) {
  return {.moves_data = moves_data, .suits_16_bits = moves_data, .indexing = indexing};
}

/// (data, indices): `axis` of the data is replaced by all the axes of the indices.
struct Gather {
  static constexpr std::string_view name = "gather";
  std::int64_t axis = 0;
  bool wraps = true;
  OFFRAMP_FIELDS(axis, wraps);

  Facts facts() const { return picking_facts({.axis = axis, .wraps = wraps}); }

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.expect_axis(axis);
    in.expect_indices(1);
    Shape shape = in[0].shape;
    shape.insert(shape.erase(shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
    return {{in[0].dtype, shape}};
  }
};

/// Checks that the second operand has an index on `axis` for positions of the first.
void expect_element_indices(Operands& in, std::int64_t axis);

/// (data, indices) of one rank: each index replaces its own position's coordinate on `axis`.
struct GatherElements {
  static constexpr std::string_view name = "gather_elements";
  std::int64_t axis = 0;
  bool wraps = true;
  OFFRAMP_FIELDS(axis, wraps);

  Facts facts() const { return picking_facts({.axis = axis, .wraps = wraps}); }

  Types infer(Operands& in) const {
    in.expect_count(2);
    expect_element_indices(in, axis);
    return {{in[0].dtype, in[1].shape}};
  }
};

/// The shape of the slices that the second operand's coordinates pick from the first.
Shape picked_shape(Operands& in, std::int64_t batch_axes);

/// (data, indices), which share their first `batch_axes`. The last axis of the indices holds
/// coordinates on the data's next axes, and is replaced by the axes after those.
struct GatherNd {
  static constexpr std::string_view name = "gather_nd";
  std::int64_t batch_axes = 0;
  bool wraps = true;
  OFFRAMP_FIELDS(batch_axes, wraps);

  Facts facts() const {
    return picking_facts({.axis = batch_axes, .has_coordinates = true, .wraps = wraps});
  }

  Types infer(Operands& in) const {
    in.expect_count(2);
    return {{in[0].dtype, picked_shape(in, batch_axes)}};
  }
};

/// How an update meets what is there. If several replace one element, any of them may stay.
OFFRAMP_ENUM(ScatterKind, Replace, Add, Mul, Min, Max);

/// (data, indices, updates): the data, with updates where `GatherElements` would read.
struct ScatterElements {
  static constexpr std::string_view name = "scatter_elements";
  std::int64_t axis = 0;
  ScatterKind kind = ScatterKind::Replace;
  bool wraps = true;
  OFFRAMP_FIELDS(axis, kind, wraps);

  Facts facts() const {
    return picking_facts({.axis = axis, .wraps = wraps}, kind == ScatterKind::Replace);
  }
  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const {
    in.expect_count(3);
    expect_element_indices(in, axis);
    in.expect_type(2, {in[0].dtype, in[1].shape});
    return {in[0]};
  }
};

/// (data, indices, updates): the data, with updates where `GatherNd` would read.
struct ScatterNd {
  static constexpr std::string_view name = "scatter_nd";
  ScatterKind kind = ScatterKind::Replace;
  bool wraps = true;
  OFFRAMP_FIELDS(kind, wraps);

  Facts facts() const {
    return picking_facts({.has_coordinates = true, .wraps = wraps}, kind == ScatterKind::Replace);
  }
  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const {
    in.expect_count(3);
    in.expect_type(2, {in[0].dtype, picked_shape(in, 0)});
    return {in[0]};
  }
};

using IndexingOps = OpList<Gather, GatherElements, GatherNd, ScatterElements, ScatterNd>;

/// A bool tensor with a new axis of `depth` places, true at each index that is one of them.
const Value* one_hot(Builder& b, const Value* indices, const Size& depth, std::int64_t axis);

/// [rows, columns] of int64: how far above the main diagonal each element lies.
const Value* diagonal_offsets(Builder& b, const Size& rows, const Size& columns);

/// Zeroes each matrix below, or above, the diagonal with that offset: an integer of rank 0.
const Value* upper_triangle(Builder& b, const Value* x, const Value* diagonal);
const Value* lower_triangle(Builder& b, const Value* x, const Value* diagonal);

/// Writes `update` into `cache` along `axis`, for each item of the batch from its own start on.
const Value* write_at(Builder& b, const Value* cache, const Value* update, const Value* starts,
                      std::int64_t axis, bool wraps = false);

/// Reverses, for each item of the batch, as many elements along `axis` as `lengths` says.
const Value* reverse_prefixes(Builder& b, const Value* x, const Value* lengths,
                              std::int64_t batch_axis, std::int64_t axis);

}  // namespace offramp::ops
