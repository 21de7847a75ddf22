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

Types GroupedLinear::infer(Operands& in) const {
  in.expect_count(3);
  in.expect_float(0);
  in.expect_rank(0, 2);
  in.expect_rank(1, 3);
  in.expect_rank(2, 1);
  in.expect_indices(2);
  const Shape& weights = in[1].shape;
  require(in[0].dtype == in[1].dtype, "the input is {}, and the experts are {}", in[0], in[1]);
  in.equal(in[0].shape[1], weights[2], "the inner extents of a matrix product");
  in.equal(in[2].shape[0], weights[0], "the numbers of offsets and of groups");
  return {{in[0].dtype, {in[0].shape[0], weights[1]}}};
}

Values GroupedLinear::decompose(Builder& b, const Values& in) const {
  const Value* choice = group_numbers(b, in[2], in[0]->shape()[0]);
  return {linear_by_row(b, in[0], in[1], choice, /*has_strays=*/true)};
}

const Value* linear_by_row(Builder& b, const Value* x, const Value* weights, const Value* choice,
                           bool has_strays) {
  choice =
      b.unsqueeze(choice->dtype() == DType::Int32 ? choice : b.cast(choice, DType::Int64), {1});
  const auto multiply = [&](const Value* experts) {
    return b.squeeze(b.call(RoutedLinear(), {b.unsqueeze(x, {1}), weights, experts}), {1});
  };
  if (!has_strays) return multiply(choice);
  const Value* last = b.sizes({weights->shape()[0] - 1}, {}, choice->dtype());
  return b.select(b.less_equal(choice, last), multiply(b.min(choice, last)), 0);
}

const Value* group_numbers(Builder& b, const Value* ends, const Size& count) {
  const Value* has_ended =
      b.less_equal(b.cast(ends, DType::Int64), b.along_axis(b.iota(count), 0, 2));
  return b.squeeze(b.reduce(ReduceKind::Sum, b.cast(has_ended, DType::Int64), {1}), {1});
}

}  // namespace offramp::ops
