#include "ops/elementwise.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/coded_floats.h"
#include "backends/tensorrt/converters/extremes.h"
#include "backends/tensorrt/converters/integers.h"

namespace offramp::tensorrt {
namespace {

using layers::ActivationType;
using layers::UnaryOperation;

UnaryOperation unary_operation(ops::UnaryKind kind) {
  switch (kind) {
    case ops::UnaryKind::Reciprocal: return UnaryOperation::Recip;
    case ops::UnaryKind::IsNan: return UnaryOperation::Isnan;
    case ops::UnaryKind::IsInf: return UnaryOperation::Isinf;
    default: return parse_enum<UnaryOperation>(to_text(kind));
  }
}

/// exp(x) - 1 or log(1 + x). Near zero, where the 1 would swallow x, a series takes over.
NetTensor offset_by_one(Net& net, ops::UnaryKind kind, const NetTensor& operand) {
  using enum layers::ElementWiseOperation;
  constexpr double kNearZero = 0.01;
  const bool is_exp = kind == ops::UnaryKind::Expm1;
  const NetTensor x = cast(net, operand, DType::Float32);
  const NetTensor plain = is_exp ? elementwise(net, Sub, unary(net, UnaryOperation::Exp, x), 1)
                                 : unary(net, UnaryOperation::Log, elementwise(net, Sum, x, 1));
  NetTensor series = elementwise(net, Prod, x, is_exp ? 1.0 / 6 : 1.0 / 3);
  for (const double coefficient : {is_exp ? 0.5 : -0.5, 1.0}) {
    series = elementwise(net, Prod, elementwise(net, Sum, series, coefficient), x);
  }
  const NetTensor is_small = elementwise(net, Less, unary(net, UnaryOperation::Abs, x), kNearZero);
  return cast(net, select(net, is_small, series, plain), operand.dtype());
}

/// Bytes are widened. The other narrow types are of use only to quantization.
template <class Op>
Support check_types(const Op& /*op*/, const Node& node) {
  const DType dtype = node.inputs.back()->dtype();
  if (bit_width(dtype) >= 16 || dtype == DType::Bool || is_byte(dtype)) return accepted();
  return declined("TensorRT has no {} on {}", node.op.label(), dtype);
}

NetTensors convert(const ops::Unary& op, const Node& node, Net& net) {
  using enum ops::UnaryKind;
  const DType dtype = node.input(0)->dtype();
  const NetTensor x = widened(net, node.input(0));
  if (is_integer(dtype)) {
    if (op.kind == Relu) return {narrowed(net, elementwise(net, Operation::Max, x, 0), dtype)};
    if (op.kind == Abs || op.kind == Sign) {
      return {wrapped(net, unary(net, unary_operation(op.kind), x), dtype)};
    }
    const NetTensor minuend = scalar(net, op.kind == Neg ? 0 : -1, x.dtype());
    return {wrapped(net, elementwise(net, Operation::Sub, minuend, x), dtype)};
  }
  if (op.kind == Expm1 || op.kind == Log1p) return {offset_by_one(net, op.kind, x)};
  if (op.kind == Relu || op.kind == Sigmoid || op.kind == Tanh) {
    return {net.add(layers::Activation{parse_enum<ActivationType>(to_text(op.kind))}, {x}, x.type)};
  }
  return {unary(net, unary_operation(op.kind), x)};
}

Support check(const ops::Binary& op, const Node& node) {
  using enum ops::BinaryKind;
  const Value* x = node.input(0);
  if (op.is_logical() && is_integer(x->dtype()) && x->rank() == kMaxRank) {
    return declined("a bitwise operation needs one more axis than TensorRT has");
  }
  if ((op.kind == Rem || op.kind == Mod) && is_float(x->dtype())) {
    return declined("TensorRT has no exact remainder of floats");
  }
  return check_types(op, node);
}

NetTensor with_nan_of_operands(Net& net, const Node& node, NetTensor result) {
  for (const Value* x : node.inputs) {
    if (may_be_nan(x)) result = with_nan_of(net, net.tensor(x), result);
  }
  return result;
}

NetTensors convert(const ops::Binary& op, const Node& node, Net& net) {
  using enum ops::BinaryKind;
  const DType dtype = node.input(0)->dtype();
  const NetTensor x = widened(net, node.input(0));
  const NetTensor y = widened(net, node.input(1));
  if (is_integer(dtype)) {
    if (op.is_logical()) return {narrowed(net, bitwise(net, op.kind, x, y, dtype), dtype)};
    if (op.kind == Pow) return {wrapped(net, integer_power(net, x, node.input(1)), dtype)};
  }
  const auto native = [&] {
    return elementwise(net, parse_enum<Operation>(to_text(op.kind)), x, y);
  };
  switch (op.kind) {
    case Add: return {wrapped(net, elementwise(net, Operation::Sum, x, y), dtype)};
    case Mul: return {wrapped(net, elementwise(net, Operation::Prod, x, y), dtype)};
    case Rem: return {narrowed(net, remainder(net, Operation::Div, x, y), dtype)};
    case Mod: return {narrowed(net, remainder(net, Operation::FloorDiv, x, y), dtype)};
    case ShiftLeft: return {wrapped(net, shift_left(net, x, y), dtype)};
    case ShiftRight: return {narrowed(net, shift_right(net, x, y), dtype)};
    case Min:
    case Max: return {narrowed(net, with_nan_of_operands(net, node, native()), dtype)};
    default: return {wrapped(net, native(), dtype)};
  }
}

NetTensors convert(const ops::Compare& op, const Node& node, Net& net) {
  const auto operand = [&](std::size_t index) {
    const NetTensor x = widened(net, node.input(index));
    // TensorRT does not compare bools.
    return x.dtype() == DType::Bool ? cast(net, x, DType::Int32) : x;
  };
  const NetTensor x = operand(0);
  const NetTensor y = operand(1);
  if (op.kind == ops::CompareKind::Equal) return {elementwise(net, Operation::Equal, x, y)};
  NetTensor holds = elementwise(net, Operation::Less, x, y);
  // Not "not greater", which NaN would pass.
  if (op.kind == ops::CompareKind::LessEqual) {
    holds = elementwise(net, Operation::Or, holds, elementwise(net, Operation::Equal, x, y));
  }
  // TensorRT takes 0 <= abs(y) for true, whatever y is.
  if (node.input(0)->constant && may_be_nan(node.input(1))) {
    holds =
        elementwise(net, Operation::And, holds, unary(net, UnaryOperation::Not, is_nan(net, y)));
  }
  return {holds};
}

NetTensors convert(const ops::Select& /*op*/, const Node& node, Net& net) {
  const NetTensors in = {net.input(0), widened(net, node.input(1)), widened(net, node.input(2))};
  return {narrowed(net, select(net, in[0], in[1], in[2]), node.output()->dtype())};
}

Support check(const ops::Cast& op, const Node& node) {
  const Value* x = node.input(0);
  if (bit_width(op.to) < 8 || op.to == DType::Float8E4M3) {
    return declined("TensorRT reaches {} only by quantizing", op.to);
  }
  if (op.to == DType::Float8E8M0) return declined("TensorRT has no cast to {}", op.to);
  if (is_coded_float(x->dtype())) return accepted();
  return x->dtype() == DType::Float8E4M3 && x->rank() > 0 ? accepted() : check_types(op, node);
}

NetTensors convert(const ops::Cast& op, const Node& node, Net& net) {
  NetTensor x = widened(net, node.input(0));
  if (x.dtype() == DType::Float8E4M3) {
    const NetTensors inputs = {x, scalar(net, 1, DType::Float32)};
    x = net.add(layers::Dequantize{DType::Float32}, inputs, Type{DType::Float32, x.shape()});
  }
  if (const DType from = node.input(0)->dtype(); is_coded_float(from)) x = decoded(net, x, from);
  if (is_coded_float(op.to)) return {encoded(net, cast(net, x, DType::Float32), op.to)};
  if (is_byte(op.to) && !is_integer(x.dtype())) x = cast(net, x, DType::Int32);
  return {wrapped(net, x, op.to)};
}

}  // namespace

void add_elementwise(Converters& table) {
  constexpr auto kTakes = Converters::Takes::StorageTypes;
  table.add<ops::Unary>(check_types, convert, kTakes);
  table.add<ops::Binary>(check, convert, kTakes);
  table.add<ops::Compare>(check_types, convert, kTakes);
  table.add<ops::Select>(check_types, convert, kTakes);
  table.add<ops::Cast>(check, convert, kTakes);
}

}  // namespace offramp::tensorrt
