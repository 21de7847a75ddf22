#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// ([..., M, K], [..., K, N]) of one rank. The leading axes stretch as in elementwise operators.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Weight; }
  Flops flops(const Node& node) const {
    return flops_over(node.output()->shape(), {2, node.input(0)->shape().back()});
  }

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

/// A `MatMul` of int32 operands that lie between -255 and 255, as bytes less their zero points do.
/// That lets float hardware compute it exactly.
struct ByteMatMul {
  static constexpr std::string_view name = "byte_matmul";

  Flops flops(const Node& node) const { return MatMul().flops(node); }

  Types infer(Operands& in) const {
    require(in[0].dtype == DType::Int32, "operand 0 must hold int32, but is {}", in[0]);
    return MatMul().infer(in);
  }

  Values decompose(Builder& b, const Values& in) const;
};

/// [..., N, N] to [...].
struct Determinant {
  static constexpr std::string_view name = "determinant";

  bool is_batch_axis(std::int64_t /*place*/, std::int64_t /*rank*/) const { return true; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    const Shape& shape = in[0].shape;
    require(shape.size() >= 2, "{} is not a matrix", in[0]);
    in.equal(shape.back(), shape.end()[-2], "the extents of a square matrix");
    return {{in[0].dtype, {shape.begin(), shape.end() - 2}}};
  }
};

using LinearOps = OpList<MatMul, ByteMatMul, Determinant>;

}  // namespace offramp::ops
