#include "ops/indexing.h"

#include <cmath>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/subscript.h"

namespace offramp::torch {
namespace {

const Value* index(Builder& b, Call& call) {
  return Subscript(b, call.self(), call.optional_tensors("indices")).read();
}

const Value* index_select(Builder& b, Call& call) {
  const Value* x = call.self();
  const ops::Gather op = {.axis = call.axis("dim", x->rank()), .wraps = false};
  const Value* picked = b.call(op, {at_least_1d(b, x), flattened(b, call.tensor("index"))});
  return x->rank() == 0 ? b.reshape(picked, {}) : picked;
}

const Value* gather(Builder& b, Call& call) {
  call.ignore("sparse_grad");
  const Value* x = call.self();
  const Value* indices = call.tensor("index");
  const ops::GatherElements op = {.axis = call.axis("dim", x->rank()), .wraps = false};
  // Empty indices may have any rank.
  if (product(indices->shape()) == 0) return b.full(indices->shape(), 0, x->dtype());
  return b.reshape(b.call(op, {at_least_1d(b, x), at_least_1d(b, indices)}), indices->shape());
}

const Value* take(Builder& b, Call& call) {
  return b.call(ops::Gather(), {flattened(b, call.self()), call.tensor("index")});
}

const Value* take_along_dim(Builder& b, Call& call) {
  const Value* x = call.self();
  const Value* indices = call.tensor("indices");
  if (!call.has("dim"))
    return b.call(ops::Gather{.wraps = false}, {flattened(b, x), flattened(b, indices)});
  const std::int64_t axis = call.axis("dim", x->rank());
  const Shape shape = indices->shape();
  Values operands = {at_least_1d(b, x), at_least_1d(b, of_rank(indices, x->rank(), "the index"))};
  // PyTorch takes any index here, modulo the extent.
  operands[1] = b.binary(ops::BinaryKind::Mod, operands[1], b.size(operands[0]->shape()[axis]));
  std::vector<Shape> others = {operands[0]->shape(), operands[1]->shape()};
  for (Shape& other : others) other[axis] = 1;
  Shape common = common_shape(b, others);
  for (const Value*& operand : operands) {
    common[axis] = operand->shape()[axis];
    operand = b.broadcast(operand, common);
  }
  const Value* picked = b.call(ops::GatherElements{axis}, operands);
  return shape.empty() ? b.reshape(picked, {}) : picked;
}

const Value* embedding(Builder& b, Call& call) {
  for (const char* name : {"padding_idx", "scale_grad_by_freq", "sparse"}) call.ignore(name);
  return b.call(ops::Gather{.wraps = false}, {call.tensor("weight"), call.tensor("indices")});
}

/// The table, with each row that is looked up scaled down to at most `max_norm`.
const Value* embedding_renorm(Builder& b, Call& call) {
  const Value* table = of_rank(call.self(), 2, "the table");
  const Subscript looked_up(b, table, {call.tensor("indices")});
  const Term rows(b, b.widen(looked_up.read()));
  const Term norms = vector_norm(b, rows, call.real("norm_type"), {rows.value()->rank() - 1});
  const double limit = call.real("max_norm");
  const Term scaled = rows * where(norms > limit, limit / (norms + 1e-7), 1);
  return looked_up.write(table, scaled.value(), ops::ScatterKind::Replace);
}

Values embedding_bag(Builder& b, Call& call) {
  enum Mode { Sum, Mean, Max };
  for (const char* name : {"scale_grad_by_freq", "sparse"}) call.ignore(name);
  const Value* table = of_rank(call.tensor("weight"), 2, "the table");
  const Value* indices = b.cast(of_rank(call.tensor("indices"), 1, "the index"), DType::Int64);
  const Value* offsets = b.cast(of_rank(call.tensor("offsets"), 1, "the offsets"), DType::Int64);
  const std::int64_t mode = call.integer("mode", Sum);
  require(mode >= Sum && mode <= Max, "there is no mode {}", mode);
  const Size count = offsets->shape()[0] - (call.flag("include_last_offset") ? 1 : 0);

  // One more bag takes the padding, and what lies past the last offset.
  const Value* bags = segment_numbers(b, offsets, indices->shape()[0]);
  Size padding = call.integer("padding_idx", -1);
  const bool counts_from_the_end = call.overload() == "padding_idx" && call.has("padding_idx");
  if (counts_from_the_end && padding.constant() < 0) padding = padding + table->shape()[0];
  if (padding != -1) bags = b.select(b.equal(indices, b.size(padding)), b.size(count), bags);
  const auto collected = [&](ops::ScatterKind kind, const Value* rows, double start) {
    const Value* empty = b.full({count + 1, rows->shape()[1]}, start, rows->dtype());
    return b.slice(b.call(ops::ScatterNd{kind}, {empty, b.unsqueeze(bags, {1}), rows}), 0, 0,
                   count);
  };

  const Value* rows = b.widen(b.call(ops::Gather{.wraps = false}, {table, indices}));
  if (const Value* weights = call.optional_tensor("per_sample_weights")) {
    rows = b.mul(rows, b.along_axis(b.widen(weights), 0, 2));
  }
  const Value* ones = b.full({indices->shape()[0], 1}, 1, rows->dtype());
  const Value* sizes = collected(ops::ScatterKind::Add, ones, 0);
  const Value* result =
      mode == Max ? b.select(b.less(0, sizes), collected(ops::ScatterKind::Max, rows, -INFINITY), 0)
                  : collected(ops::ScatterKind::Add, rows, 0);
  if (mode == Mean) result = b.div(result, b.max(sizes, 1));
  return without_gradient_results(call, {b.cast(result, table->dtype())});
}

const Value* one_hot(Builder& b, Call& call) {
  const Value* x = call.self();
  Size classes = call.size("num_classes", -1);
  if (classes == -1) {
    classes =
        as_count(b, b.add(b.reduce(ops::ReduceKind::Max, flattened(b, x), {0}), 1), "classes");
  }
  // Looking each class up among all of them fails for one that is not there.
  x = b.call(ops::Gather{.wraps = false}, {b.iota(classes), x});
  return b.cast(ops::one_hot(b, x, classes, x->rank()), DType::Int64);
}

}  // namespace

void add_indexing(Importers& table) {
  for (const char* name : {"embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"}) {
    table.add(name, embedding_bag);
  }
  table.add("_unsafe_index", index);
  table.add("embedding", embedding);
  table.add("embedding_renorm", embedding_renorm);
  table.add("gather", gather);
  table.add("index", index);
  table.add("index_select", index_select);
  table.add("one_hot", one_hot);
  table.add("take", take);
  table.add("take_along_dim", take_along_dim);
  add_diagonals(table);
  add_scattering(table);
  add_selection(table);
}

}  // namespace offramp::torch
