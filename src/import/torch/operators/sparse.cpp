// A sparse tensor is imported as the dense one that it stands for.

#include "import/torch/operators/sparse.h"

#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/pointwise.h"
#include "ops/indexing.h"

namespace offramp::torch {
namespace {

const Value* from_coordinates(Builder& b, Call& call) {
  for (const char* name : {"dtype", "is_coalesced"}) call.ignore(name);
  return sparse_tensor(b, call.sizes("size"), call.tensor("indices"), typed(b, call, "values"));
}

/// To another layout, which a graph does not tell apart.
const Value* converted(Builder& b, Call& call) {
  for (const char* name : {"dtype", "masked_grad"}) call.ignore(name);
  return typed(b, call, "self");
}

}  // namespace

const Value* sparse_tensor(Builder& b, const Shape& shape, const Value* indices,
                           const Value* values) {
  const Value* coordinates = b.swap_axes(of_rank(indices, 2, "the indices"), 0, 1);
  return b.call(ops::ScatterNd{ops::ScatterKind::Add, /*wraps=*/false},
                {b.full(shape, 0, values->dtype()), coordinates, values});
}

void add_sparse(Importers& table) {
  add_aliases(table, {"sparse_coo_tensor.indices_size", "_sparse_coo_tensor_unsafe"},
              from_coordinates);
  add_aliases(table, {"coalesce", "_coalesce", "to_dense", "_to_dense"}, converted);
  table.add("_sparse_mm.default", [](Builder& b, Call& call) {
    return b.matmul(call.tensor("sparse"), call.tensor("dense"));
  });
}

}  // namespace offramp::torch
