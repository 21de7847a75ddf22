#include "ops/elementwise.h"

#include "backends/tensorrt/converters.h"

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

NetTensors convert(const ops::Unary& op, const Node& /*node*/, Net& net) {
  using enum ops::UnaryKind;
  const NetTensor x = net.input(0);
  if (is_integer(x.dtype())) {
    if (op.kind == Relu) return {elementwise(net, Operation::Max, x, 0)};
    if (op.kind == Neg || op.kind == Not) {
      return {elementwise(net, Operation::Sub, scalar(net, op.kind == Neg ? 0 : -1, x.dtype()), x)};
    }
  }
  if (op.kind == Expm1 || op.kind == Log1p) return {offset_by_one(net, op.kind, x)};
  if (op.kind == Relu || op.kind == Sigmoid || op.kind == Tanh) {
    return {net.add(layers::Activation{parse_enum<ActivationType>(to_text(op.kind))}, {x}, x.type)};
  }
  return {unary(net, unary_operation(op.kind), x)};
}

Support check(const ops::Binary& op, const Node& node) {
  using enum ops::BinaryKind;
  const DType dtype = node.input(0)->dtype();
  if (op.is_shift() || (op.is_logical() && dtype != DType::Bool)) {
    return declined("TensorRT has no bitwise operations");
  }
  if ((op.kind == Rem || op.kind == Mod) && is_float(dtype)) {
    return declined("TensorRT has no exact remainder of floats");
  }
  return op.kind == Pow ? floats_only(node) : accepted();
}

NetTensors convert(const ops::Binary& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  const NetTensor y = net.input(1);
  switch (op.kind) {
    case ops::BinaryKind::Add: return {elementwise(net, Operation::Sum, x, y)};
    case ops::BinaryKind::Mul: return {elementwise(net, Operation::Prod, x, y)};
    case ops::BinaryKind::Rem: return {remainder(net, Operation::Div, x, y)};
    case ops::BinaryKind::Mod: return {remainder(net, Operation::FloorDiv, x, y)};
    default: return {elementwise(net, parse_enum<Operation>(to_text(op.kind)), x, y)};
  }
}

NetTensors convert(const ops::Compare& op, const Node& node, Net& net) {
  // TensorRT does not compare bools.
  const DType dtype = node.input(0)->dtype() == DType::Bool ? DType::Int32 : node.input(0)->dtype();
  const NetTensor x = cast(net, net.input(0), dtype);
  const NetTensor y = cast(net, net.input(1), dtype);
  if (op.kind == ops::CompareKind::Equal) return {elementwise(net, Operation::Equal, x, y)};
  const NetTensor less = elementwise(net, Operation::Less, x, y);
  if (op.kind == ops::CompareKind::Less) return {less};
  // Not "not greater", which NaN would pass.
  return {elementwise(net, Operation::Or, less, elementwise(net, Operation::Equal, x, y))};
}

NetTensors convert(const ops::Select& /*op*/, const Node& /*node*/, Net& net) {
  return {select(net, net.input(0), net.input(1), net.input(2))};
}

Support check(const ops::Cast& op, const Node& node) {
  const DType from = node.input(0)->dtype();
  for (const DType dtype : {from, op.to}) {
    if (bit_width(dtype) < 8 || dtype == DType::Float8E4M3) {
      return declined("TensorRT reaches {} only by quantizing", dtype);
    }
  }
  if (op.to == DType::Int8 || op.to == DType::UInt8) {
    return declined("TensorRT does not wrap what is out of range for {}", op.to);
  }
  if (from == DType::UInt8 && node.input(0)->constant)
    return declined("TensorRT has no uint8 constants");
  return accepted();
}

NetTensors convert(const ops::Cast& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  const bool needs_float = x.dtype() == DType::UInt8 && op.to != DType::Float16;
  return {cast(net, needs_float ? cast(net, x, DType::Float32) : x, op.to)};
}

}  // namespace

void add_elementwise(Converters& table) {
  table.add<ops::Unary>(convert);
  table.add<ops::Binary>(check, convert);
  table.add<ops::Compare>(convert);
  table.add<ops::Select>(convert);
  table.add<ops::Cast>(check, convert, Converters::Takes::StorageTypes);
}

}  // namespace offramp::tensorrt
