#include "import/onnx/importers.h"
#include "tensor/minifloat.h"

namespace offramp::onnx {
namespace {

using ops::BinaryKind;
using ops::CompareKind;
using ops::UnaryKind;

auto unary(UnaryKind kind) {
  return [kind](Builder& b, Site& node) { return b.unary(kind, node.input(0)); };
}

/// Any number of operands, from left to right.
auto binary(BinaryKind kind) {
  return [kind](Builder& b, Site& node) {
    const Value* result = nullptr;
    for (const Value* x : node.inputs()) result = result != nullptr ? b.binary(kind, result, x) : x;
    return result;
  };
}

auto compare(CompareKind kind, bool swapped = false) {
  return [=](Builder& b, Site& node) {
    return b.compare(kind, node.input(swapped ? 1 : 0), node.input(swapped ? 0 : 1));
  };
}

const Value* pow(Builder& b, Site& node) {
  const Value* base = node.input(0);
  const Value* exponent = node.input(1);
  const bool needs_fractions = is_integer(base->dtype()) && is_float(exponent->dtype());
  const DType dtype = needs_fractions ? DType::Float64 : base->dtype();
  return b.cast(b.binary(BinaryKind::Pow, b.cast(base, dtype), b.cast(exponent, dtype)),
                base->dtype());
}

const Value* cast_to(Builder& b, Site& node, DType dtype) {
  const Value* x = node.input(0);
  const bool saturate = node.flag("saturate", true);
  node.ignore("round_mode");  // It concerns float8_e8m0fnu alone.
  require(dtype != DType::Float8E8M0 || x->dtype() == dtype, "a cast to {} is not supported",
          dtype);
  if (saturate && is_float(dtype) && bit_width(dtype) == 8 && x->dtype() != dtype) {
    const double limit = largest_float(dtype);
    x = b.max(b.min(x->dtype() == DType::Float64 ? x : b.cast(x, DType::Float32), limit), -limit);
  }
  return b.cast(x, dtype);
}

}  // namespace

void add_elementwise(Importers& table) {
  table.add("Abs", unary(UnaryKind::Abs));
  table.add("Acos", unary(UnaryKind::Acos));
  table.add("Acosh", unary(UnaryKind::Acosh));
  table.add("Asin", unary(UnaryKind::Asin));
  table.add("Asinh", unary(UnaryKind::Asinh));
  table.add("Atan", unary(UnaryKind::Atan));
  table.add("Atanh", unary(UnaryKind::Atanh));
  table.add("Ceil", unary(UnaryKind::Ceil));
  table.add("Cos", unary(UnaryKind::Cos));
  table.add("Cosh", unary(UnaryKind::Cosh));
  table.add("Erf", unary(UnaryKind::Erf));
  table.add("Exp", unary(UnaryKind::Exp));
  table.add("Floor", unary(UnaryKind::Floor));
  table.add("IsNaN", unary(UnaryKind::IsNan));
  table.add("Log", unary(UnaryKind::Log));
  table.add("Neg", unary(UnaryKind::Neg));
  table.add("Not", unary(UnaryKind::Not));
  table.add("Reciprocal", unary(UnaryKind::Reciprocal));
  table.add("Relu", unary(UnaryKind::Relu));
  table.add("Round", unary(UnaryKind::Round));
  table.add("Sigmoid", unary(UnaryKind::Sigmoid));
  table.add("Sign", unary(UnaryKind::Sign));
  table.add("Sin", unary(UnaryKind::Sin));
  table.add("Sinh", unary(UnaryKind::Sinh));
  table.add("Sqrt", unary(UnaryKind::Sqrt));
  table.add("Tan", unary(UnaryKind::Tan));
  table.add("Tanh", unary(UnaryKind::Tanh));

  table.add("Add", binary(BinaryKind::Add));
  table.add("And", binary(BinaryKind::And));
  table.add("Div", binary(BinaryKind::Div));
  table.add("Max", binary(BinaryKind::Max));
  table.add("Min", binary(BinaryKind::Min));
  table.add("Mul", binary(BinaryKind::Mul));
  table.add("Or", binary(BinaryKind::Or));
  table.add("Pow", pow);
  table.add("Sub", binary(BinaryKind::Sub));
  table.add("Sum", binary(BinaryKind::Add));
  table.add("Xor", binary(BinaryKind::Xor));

  table.add("Equal", compare(CompareKind::Equal));
  table.add("Greater", compare(CompareKind::Less, /*swapped=*/true));
  table.add("GreaterOrEqual", compare(CompareKind::LessEqual, /*swapped=*/true));
  table.add("Less", compare(CompareKind::Less));
  table.add("LessOrEqual", compare(CompareKind::LessEqual));

  table.add("Where", [](Builder& b, Site& node) {
    return b.select(node.input(0), node.input(1), node.input(2));
  });
  table.add("Cast", [](Builder& b, Site& node) {
    return cast_to(b, node, to_dtype(node.get<std::int64_t>("to")));
  });
  table.add("CastLike",
            [](Builder& b, Site& node) { return cast_to(b, node, node.input(1)->dtype()); });
  table.add("Identity", [](Builder&, Site& node) { return node.input(0); });
}

}  // namespace offramp::onnx
