#include "backends/tensorrt/helpers.h"

#include <algorithm>

#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

/// Gives the operands one rank, and returns their common shape.
Shape align(Net& net, NetTensors& operands) {
  Shape shape(std::ranges::max(operands, {}, &NetTensor::rank).rank(), 1);
  for (NetTensor& operand : operands) {
    operand = with_rank(net, operand, std::ssize(shape));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) shape[axis] = operand.shape()[axis];
    }
  }
  return shape;
}

}  // namespace

std::uint32_t axis_mask(const Axes& axes) {
  std::uint32_t mask = 0;
  for (const std::int64_t axis : axes) mask |= 1U << axis;
  return mask;
}

NetTensor scalar(Net& net, double value, DType dtype) {
  return net.constant(make_tensor<double>(dtype, {}, {value}));
}

NetTensor cast(Net& net, const NetTensor& x, DType dtype) {
  return x.dtype() == dtype ? x : net.add(layers::Cast{dtype}, {x}, Type{dtype, x.shape()});
}

NetTensor reshape(Net& net, const NetTensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Type result = {x.dtype(), shape};
  if (is_static(shape)) return net.add(layers::Reshape{evaluate(shape)}, {x}, result);
  return net.add(layers::Reshape(), {x, net.sizes(shape)}, result);
}

NetTensor transpose(Net& net, const NetTensor& x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  Type result = {x.dtype(), {}};
  for (const std::int64_t axis : order) result.shape.push_back(x.shape()[axis]);
  return net.add(layers::Transpose{order}, {x}, result);
}

NetTensor with_rank(Net& net, const NetTensor& x, std::int64_t rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(net, x, shape);
}

NetTensor slice(Net& net, const NetTensor& x, const Shape& starts, const Shape& shape, Shape steps,
                layers::SampleMode mode, const NetTensor& fill) {
  // TensorRT would move a step over an axis that was just reduced to before the reduction.
  for (std::size_t axis = 0; axis < steps.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = 1;
  }
  if (shape == x.shape() && starts == Shape(x.rank(), 0) && steps == Shape(x.rank(), 1)) return x;
  NetTensors inputs = {x};
  const auto fixed_or_input = [&](const Shape& list) {
    inputs.push_back(is_static(list) ? NetTensor() : net.sizes(list));
    return is_static(list) ? evaluate(list) : Dims(list.size(), 0);
  };
  const layers::Slice layer = {fixed_or_input(starts), fixed_or_input(shape), fixed_or_input(steps),
                               mode};
  inputs.push_back(fill);
  return net.add(layer, inputs, Type{x.dtype(), shape});
}

NetTensor pad(Net& net, const NetTensor& x, const Shape& before, const Shape& after, double value) {
  Shape starts;
  Shape shape;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    starts.push_back(-before[axis]);
    shape.push_back(before[axis] + x.shape()[axis] + after[axis]);
  }
  return slice(net, x, starts, shape, Shape(x.rank(), 1), layers::SampleMode::Fill,
               scalar(net, value, x.dtype()));
}

NetTensor broadcast(Net& net, const NetTensor& x, const Shape& shape) {
  const NetTensor source = with_rank(net, x, std::ssize(shape));
  // A step of 0 repeats an element.
  Shape steps;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Size& extent = source.shape()[axis];
    steps.push_back(extent == shape[axis] ? 1 : net.symbols().simplify(min(max(extent - 1, 0), 1)));
  }
  return slice(net, source, Shape(shape.size(), 0), shape, steps);
}

NetTensor iota(Net& net, const Size& count, DType dtype) {
  const NetTensors inputs = {net.sizes({&count, 1}), scalar(net, 0, dtype),
                             net.constant(make_tensor<double>(dtype, {1}, {1}))};
  return net.add(layers::Linspace{dtype}, inputs, Type{dtype, {count}});
}

NetTensor unary(Net& net, layers::UnaryOperation operation, const NetTensor& x) {
  using enum layers::UnaryOperation;
  const DType dtype = operation == Isnan || operation == Isinf ? DType::Bool : x.dtype();
  return net.add(layers::Unary{operation}, {x}, Type{dtype, x.shape()});
}

NetTensor elementwise(Net& net, Operation operation, const NetTensor& x, const NetTensor& y) {
  using enum layers::ElementWiseOperation;
  NetTensors operands = {x, y};
  const Shape shape = align(net, operands);
  const bool compares = operation == Equal || operation == Less || operation == Greater;
  return net.add(layers::ElementWise{operation}, operands,
                 Type{compares ? DType::Bool : x.dtype(), shape});
}

NetTensor elementwise(Net& net, Operation operation, const NetTensor& x, double y) {
  const Tensor number = make_tensor<double>(x.dtype(), Dims(x.rank(), 1), {y});
  return elementwise(net, operation, x, net.constant(number));
}

NetTensor select(Net& net, const NetTensor& condition, const NetTensor& if_true,
                 const NetTensor& if_false) {
  NetTensors operands = {condition, if_true, if_false};
  const Shape shape = align(net, operands);
  return net.add(layers::Select(), operands, Type{if_true.dtype(), shape});
}

NetTensor remainder(Net& net, Operation division, const NetTensor& x, const NetTensor& y) {
  const NetTensor whole = elementwise(net, Operation::Prod, elementwise(net, division, x, y), y);
  return elementwise(net, Operation::Sub, x, whole);
}

}  // namespace offramp::tensorrt
