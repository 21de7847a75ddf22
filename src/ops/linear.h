#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// ([..., M, K], [..., K, N]) of one rank. The leading axes stretch as in elementwise operators.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  Types infer(Operands& in) const {
    in.expect_count(2);
    const Shape& left = in[0].shape;
    const Shape& right = in[1].shape;
    require(left.size() >= 2, "{} is not a matrix", in[0]);
    require(in[0].dtype != DType::Bool, "a matrix product is not defined on bool");
    in.expect_rank(1, in[0].rank());
    in.equal(left.back(), right.end()[-2], "the inner extents of a matrix product");
    Shape shape = in.broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
    shape.push_back(left.end()[-2]);
    shape.push_back(right.back());
    return {{in.common_dtype(), shape}};
  }
};

using LinearOps = OpList<MatMul>;

}  // namespace offramp::ops
