#include "ops/selection.h"

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/subscript.h"
#include "ops/movement.h"

// Operators that pick elements by their values.

namespace offramp::torch {
namespace {

/// For each element of a vector of bools, how many true ones come before it.
const Value* ranks_among_true(Builder& b, const Value* mask) {
  return b.call(ops::Cumulative{.exclusive = true}, {b.cast(mask, DType::Int64)});
}

const Value* nonzero_static(Builder& b, Call& call) {
  const Value* x = call.self();
  const Size size = call.size("size");
  const Value* mask = b.cast(flattened(b, x), DType::Bool);
  // One more slot takes the zeros, and what does not fit.
  const Value* slots = b.select(mask, b.min(ranks_among_true(b, mask), b.size(size)), b.size(size));
  const Values operands = {b.full({size + 1}, -1, DType::Int64), b.unsqueeze(slots, {1}),
                           b.iota(mask->shape()[0])};
  const Value* found = b.slice(b.call(ops::ScatterNd(), operands), 0, 0, size);
  found = b.unsqueeze(found, {1});
  Shape extents;
  Shape strides;
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    extents.push_back(max(x->shape()[axis], 1));
    strides.push_back(max(product(extents_between(x, axis + 1, x->rank())), 1));
  }
  const Value* coordinates =
      b.binary(ops::BinaryKind::Mod, b.div(found, b.sizes(strides)), b.sizes(extents));
  return b.select(b.less(found, 0), b.size(call.size("fill_value", -1)), coordinates);
}

/// `self` and `mask`, stretched to one shape.
std::pair<const Value*, const Value*> self_and_mask(Builder& b, Call& call) {
  const Value* mask = b.cast(call.tensor("mask"), DType::Bool);
  const Shape shape = common_shape(b, {call.self()->shape(), mask->shape()});
  return {b.broadcast(call.self(), shape), b.broadcast(mask, shape)};
}

const Value* masked_select(Builder& b, Call& call) {
  const auto [x, mask] = self_and_mask(b, call);
  return ops::compress(b, flattened(b, x), flattened(b, mask), 0);
}

// As a gather, so that no size depends on data.
const Value* masked_scatter(Builder& b, Call& call) {
  const auto [x, mask] = self_and_mask(b, call);
  const Value* source = flattened(b, call.tensor("source"));
  // The positions that keep their value read the first element, so there must be one.
  source = ops::pad(b, source, {0}, {b.symbols().simplify(1 - min(source->shape()[0], 1))});
  const Value* ranks = b.reshape(ranks_among_true(b, flattened(b, mask)), mask->shape());
  return b.select(mask, b.call(ops::Gather(), {source, b.select(mask, ranks, 0)}), x);
}

/// The distinct slices, where each slice of the input went, and how many went to each.
Values unique(Builder& b, Call& call) {
  for (const char* name : {"return_counts", "return_inverse", "sorted"}) call.ignore(name);
  const Value* x = call.self();
  const Value* slices = call.has("dim") ? at_least_1d(b, x) : flattened(b, x);
  const Values found = ops::unique(b, slices, call.axis("dim", slices->rank(), 0), true);
  Values results = {found[0], call.has("dim") ? found[2] : b.reshape(found[2], x->shape()),
                    found[3]};
  results.resize(call.result_count());
  // What was not asked for may be empty.
  for (std::size_t index = 1; index < results.size(); ++index) {
    const auto& recorded = call.result(index).shape;
    if (recorded.size() == 1 && recorded[0] == Size(0))
      results[index] = b.full({0}, 0, DType::Int64);
  }
  return results;
}

}  // namespace

void add_selection(Importers& table) {
  for (const char* name : {"argwhere", "nonzero"}) {
    table.add(name, [](Builder& b, Call& call) { return ops::nonzero(b, call.self()); });
  }
  for (const char* name : {"_unique", "_unique2", "unique_dim"}) table.add(name, unique);
  table.add("masked_scatter", masked_scatter);
  table.add("masked_select", masked_select);
  table.add("nonzero_numpy",
            [](Builder& b, Call& call) { return nonzero_positions(b, call.self()); });
  table.add("nonzero_static", nonzero_static);
  table.add("where.default",
            [](Builder& b, Call& call) { return nonzero_positions(b, call.tensor("condition")); });
}

}  // namespace offramp::torch
