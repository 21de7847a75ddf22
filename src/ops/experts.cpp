#include "ops/experts.h"

#include "ops/builder.h"
#include "ops/indexing.h"
#include "ops/linear.h"

namespace offramp::ops {

Types RoutedLinear::infer(Operands& in) const {
  in.expect_count(3);
  in.expect_float(0);
  in.expect_rank(0, 3);
  in.expect_rank(1, 3);
  in.expect_rank(2, 2);
  in.expect_indices(2);
  const Shape& input = in[0].shape;
  const Shape& weights = in[1].shape;
  const Shape& choice = in[2].shape;
  require(in[0].dtype == in[1].dtype, "the input is {}, and the experts are {}", in[0], in[1]);
  in.equal(input[2], weights[2], "the inner extents of a matrix product");
  const Size tokens = in.equal(input[0], choice[0], "the numbers of tokens");
  const Size chosen =
      input[1] == 1 ? choice[1] : in.equal(input[1], choice[1], "the numbers of chosen experts");
  return {{in[0].dtype, {tokens, chosen, weights[1]}}};
}

Values RoutedLinear::decompose(Builder& b, const Values& in) const {
  const Value* x = in[0];
  const Value* weights = in[1];
  const Value* choice = in[2];
  const Size experts = weights->shape()[0];
  const Size columns = weights->shape()[1];
  const Size tokens = choice->shape()[0];
  const Size chosen = choice->shape()[1];
  if (b.symbols().known_at_most(tokens * chosen, experts)) {
    const Value* picked = b.call(Gather{.wraps = false}, {weights, choice});
    return {b.squeeze(b.matmul(picked, b.unsqueeze(x, {3})), {3})};
  }
  // A copy of an expert for each pair would not fit in memory, so all experts take all rows.
  const Value* all = b.call(Linear(), {x, b.reshape(weights, {experts * columns, x->shape()[2]})});
  const GatherNd pick = {.batch_axes = x->shape()[1] == 1 ? 1 : 2, .wraps = false};
  Shape apart(x->shape().begin(), x->shape().begin() + pick.batch_axes);
  apart.insert(apart.end(), {experts, columns});
  return {b.call(pick, {b.reshape(all, apart), b.unsqueeze(choice, {2})})};
}

}  // namespace offramp::ops
