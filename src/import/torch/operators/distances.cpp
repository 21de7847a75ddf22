#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/pointwise.h"
#include "ops/indexing.h"

namespace offramp::torch {
namespace {

using ops::ReduceKind;
using ops::UnaryKind;

const Value* operand(Builder& b, Call& call, const std::string& name) {
  return b.widen(typed(b, call, name));
}

/// The p-norm along the last axis, which stays.
const Value* lengths(Builder& b, const Value* x, double p) {
  return vector_norm(b, Term(b, x), p, {x->rank() - 1}).value();
}

const Value* without_last_axis(Builder& b, const Call& call, const Value* x) {
  return b.cast(b.squeeze(x, {x->rank() - 1}), call.result_dtype());
}

/// Whether PyTorch would expand the squares, which saves memory but loses small distances.
bool uses_products(Builder& b, Call& call, const Size& rows, const Size& columns) {
  enum Mode { IfLarge, Always };
  constexpr std::int64_t kLarge = 26;
  const std::int64_t mode = call.integer("compute_mode", IfLarge);
  return mode == Always ||
         (mode == IfLarge && b.symbols().known_at_most(kLarge, max(rows, columns)));
}

const Value* cdist(Builder& b, Call& call) {
  const Value* x = of_rank_at_least(operand(b, call, "x1"), 2, "x1");
  const Value* y = of_rank_at_least(operand(b, call, "x2"), 2, "x2");
  const double p = call.real("p", 2);
  if (uses_products(b, call, x->shape().end()[-2], y->shape().end()[-2]) && p == 2) {
    y = b.swap_axes(y, y->rank() - 2, y->rank() - 1);
    const Value* own = ops::sum_of_squares(b, x, {x->rank() - 1});
    const Value* both = b.add(own, ops::sum_of_squares(b, y, {y->rank() - 2}));
    const Value* squares = b.max(b.sub(both, b.mul(b.matmul(x, y), 2)), 0);
    return b.cast(b.unary(UnaryKind::Sqrt, squares), call.result_dtype());
  }
  x = b.unsqueeze(x, {x->rank() - 1});
  return without_last_axis(b, call, lengths(b, b.sub(x, b.unsqueeze(y, {y->rank() - 2})), p));
}

const Value* pdist(Builder& b, Call& call) {
  const Value* x = of_rank(operand(b, call, "self"), 2, "the input");
  const Size& count = x->shape()[0];
  const Size pairs = floor_div(count * (count - 1), 2);
  // Each row is paired with all those after it.
  const auto [first, turn] = runs_of(b, b.sub(b.size(count - 1), b.iota(count)), pairs);
  const Value* one = b.call(ops::Gather(), {x, first});
  const Value* other = b.call(ops::Gather(), {x, b.add(b.add(first, turn), 1)});
  return without_last_axis(b, call, lengths(b, b.sub(one, other), call.real("p", 2)));
}

const Value* pairwise_distance(Builder& b, Call& call) {
  const Value* x = operand(b, call, "x1");
  const Value* offsets = b.add(b.sub(x, operand(b, call, "x2")), call.real("eps", 1e-6));
  const Value* distances = lengths(b, at_least_1d(b, offsets), call.real("p", 2));
  const bool keeps_axis = call.flag("keepdim") && offsets->rank() > 0;
  return keeps_axis ? b.cast(distances, call.result_dtype())
                    : without_last_axis(b, call, distances);
}

const Value* cosine_similarity(Builder& b, Call& call) {
  Values operands = {operand(b, call, "x1"), operand(b, call, "x2")};
  const Shape shape = common_shape(b, {{1}, operands[0]->shape(), operands[1]->shape()});
  const std::int64_t axis = call.axis("dim", std::ssize(shape), 1);
  for (const Value*& x : operands) {
    Shape own = b.with_rank(x, std::ssize(shape))->shape();
    own[axis] = shape[axis];
    x = b.broadcast(x, own);
    x = b.div(x, b.max(ops::l2_norm(b, x, {axis}), call.real("eps", 1e-8)));
  }
  const Value* cosines = b.reduce(ReduceKind::Sum, b.mul(operands[0], operands[1]), {axis});
  return b.cast(b.squeeze(cosines, {axis}), call.result_dtype());
}

}  // namespace

void add_distances(Importers& table) {
  table.add("_cdist_forward", cdist);
  table.add("_pdist_forward", pdist);
  table.add("cdist", cdist);
  table.add("cosine_similarity", cosine_similarity);
  table.add("pairwise_distance", pairwise_distance);
  table.add("pdist", pdist);
}

}  // namespace offramp::torch
