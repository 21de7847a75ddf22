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

/// (input [..., K], weights [N, K]) of floats: a `MatMul` by the transpose of the weights. So they
/// stay as a checkpoint has them, and as a table of embeddings that is tied to them does.
struct Linear {
  static constexpr std::string_view name = "linear";

  std::string label() const { return std::string(MatMul::name); }
  Facts facts() const { return MatMul().facts(); }
  Role role(std::size_t operand) const { return MatMul().role(operand); }
  Flops flops(const Node& node) const { return MatMul().flops(node); }

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.expect_float(0);
    in.expect_rank(1, 2);
    Shape shape = in[0].shape;
    require(shape.size() >= 2, "{} is not a matrix", in[0]);
    in.equal(shape.back(), in[1].shape[1], "the inner extents of a matrix product");
    shape.back() = in[1].shape[0];
    return {{in.common_dtype(), shape}};
  }

  Values decompose(Builder& b, const Values& in) const;
};

/// A `MatMul` of integers into int32. Two more operands, if given, are their zero points, which
/// stretch to them. Less those, all lie between -255 and 255, so float hardware computes it
/// exactly.
struct ByteMatMul {
  static constexpr std::string_view name = "byte_matmul";

  Flops flops(const Node& node) const { return MatMul().flops(node); }

  Types infer(Operands& in) const;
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

  Values decompose(Builder& b, const Values& in) const;
};

using LinearOps = OpList<MatMul, Linear, ByteMatMul, Determinant>;

}  // namespace offramp::ops
