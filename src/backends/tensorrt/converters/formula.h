#pragma once

#include "backends/tensorrt/helpers.h"

namespace offramp::tensorrt {

/// A tensor with its network, so that a long piece of arithmetic can be written with operators.
/// Ranks are aligned as in NumPy, and a number takes the tensor's type.
class Formula {
 public:
  Formula(Net& net, NetTensor tensor) : net_(&net), tensor_(std::move(tensor)) {}

  /// 0, 1, 2 and so on, followed by `trailing` axes of extent 1.
  static Formula counting(Net& net, const Size& count, DType dtype, std::int64_t trailing = 0) {
    Shape shape(trailing + 1, 1);
    shape[0] = count;
    return Formula(net, iota(net, count)).as(dtype).reshaped(shape);
  }

  static Formula of(Net& net, const Size& size, DType dtype) {
    return Formula(net, net.sizes({&size, 1})).as(dtype);
  }

  const NetTensor& tensor() const { return tensor_; }
  const Shape& shape() const { return tensor_.shape(); }

  Formula operator+(const auto& other) const { return with(Operation::Sum, other); }
  Formula operator-(const auto& other) const { return with(Operation::Sub, other); }
  Formula operator*(const auto& other) const { return with(Operation::Prod, other); }
  Formula operator/(const auto& other) const { return with(Operation::Div, other); }
  Formula at_least(const auto& other) const { return with(Operation::Max, other); }
  Formula at_most(const auto& other) const { return with(Operation::Min, other); }

  /// 1 where the comparison holds and 0 elsewhere, in this tensor's type.
  Formula is(Operation comparison, const auto& other) const {
    return with(comparison, other).as(tensor_.dtype());
  }

  Formula map(layers::UnaryOperation operation) const {
    return {*net_, unary(*net_, operation, tensor_)};
  }

  Formula as(DType dtype) const { return {*net_, cast(*net_, tensor_, dtype)}; }
  Formula reshaped(const Shape& shape) const { return {*net_, reshape(*net_, tensor_, shape)}; }
  Formula transposed(const Axes& order) const { return {*net_, transpose(*net_, tensor_, order)}; }

  /// The reduced axes stay.
  Formula reduced(layers::ReduceOperation operation, const Axes& axes) const {
    Shape result = shape();
    for (const std::int64_t axis : axes) result[axis] = 1;
    return layer(layers::Reduce{operation, axis_mask(axes)}, {tensor_}, result);
  }

  /// The rows of this tensor that `indices` name. None may be negative.
  Formula rows(const Formula& indices) const {
    Shape result = indices.shape();
    result.insert(result.end(), shape().begin() + 1, shape().end());
    return layer(layers::Gather(), {tensor_, indices.tensor_}, result);
  }

  /// The matrix product with a tensor of the same rank and leading extents.
  Formula times(const Formula& right) const {
    Shape result = shape();
    result.back() = right.shape().back();
    return layer(layers::MatrixMultiply(), {tensor_, right.tensor_}, result);
  }

 private:
  Formula with(Operation operation, const Formula& other) const {
    return {*net_, elementwise(*net_, operation, tensor_, other.tensor_)};
  }

  Formula with(Operation operation, double number) const {
    return {*net_, elementwise(*net_, operation, tensor_, number)};
  }

  Formula layer(layers::Settings settings, const NetTensors& inputs, const Shape& result) const {
    return {*net_, net_->add(std::move(settings), inputs, Type{tensor_.dtype(), result})};
  }

  Net* net_;
  NetTensor tensor_;
};

}  // namespace offramp::tensorrt
