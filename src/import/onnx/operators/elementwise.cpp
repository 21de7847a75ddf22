#include <cmath>

#include "import/onnx/importers.h"
#include "ops/casts.h"
#include "ops/quantization.h"
#include "tensor/minifloat.h"

namespace offramp::onnx {
namespace {

using ops::BinaryKind;
using ops::CompareKind;
using ops::UnaryKind;

auto unary(UnaryKind kind) {
  return [kind](Builder& b, Site& node) { return b.unary(kind, node.input(0)); };
}

const Value* combine(Builder& b, const Site& node, BinaryKind kind) {
  return b.binary(kind, node.input(0), node.input(1));
}

auto binary(BinaryKind kind) {
  return [kind](Builder& b, Site& node) { return combine(b, node, kind); };
}

auto variadic(BinaryKind kind) {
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

const Value* mean(Builder& b, Site& node) {
  const Values terms = node.inputs();
  const Value* sum = b.widen(terms[0]);
  for (const Value* term : std::span(terms).subspan(1)) sum = b.add(sum, b.widen(term));
  return b.cast(b.div(sum, static_cast<double>(terms.size())), terms[0]->dtype());
}

const Value* bit_shift(Builder& b, Site& node) {
  const auto direction = node.get<std::string>("direction");
  require(direction == "LEFT" || direction == "RIGHT",
          "the direction must be LEFT or RIGHT, but is {}", in_quotes(direction));
  return combine(b, node, direction == "LEFT" ? BinaryKind::ShiftLeft : BinaryKind::ShiftRight);
}

const Value* mod(Builder& b, Site& node) {
  return combine(b, node, node.flag("fmod") ? BinaryKind::Rem : BinaryKind::Mod);
}

/// The type in which neither the base nor the exponent loses what matters to their power.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return base;
  if (is_float(base)) return ops::wider_float(base, is_float(exponent) ? exponent : DType::Float32);
  return is_float(exponent) ? DType::Float64 : DType::Int64;
}

const Value* pow(Builder& b, Site& node) {
  const Value* base = node.input(0);
  const DType dtype = power_type(base->dtype(), node.input(1)->dtype());
  const Value* power = b.binary(BinaryKind::Pow, b.cast(base, dtype), b.cast(node.input(1), dtype));
  return b.cast(power, base->dtype());
}

// Before opset 13 it took integers too.
const Value* erf(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* real = is_integer(x->dtype()) ? b.cast(x, DType::Float32) : x;
  return b.cast(b.unary(UnaryKind::Erf, real), x->dtype());
}

const Value* clip(Builder& b, Site& node) {
  const Value* x = node.input(0);
  // A bound that is left out is the end of the finite range, which before opset 11 was float32's.
  const DType dtype = x->dtype();
  const DType range = node.opset() < 11 ? DType::Float32 : dtype;
  const auto bound = [&](std::size_t index, const std::string& name, int sign) -> const Value* {
    if (const auto fixed = node.find<double>(name)) return b.scalar(*fixed, dtype);
    if (const Value* given = node.optional_input(index)) return b.reshape(given, {});
    return is_float(dtype) ? b.scalar(sign * largest_float(range), dtype) : nullptr;
  };
  // In this order, the upper bound wins over a lower one that exceeds it.
  if (const Value* low = bound(1, "min", -1)) x = b.max(x, low);
  if (const Value* high = bound(2, "max", 1)) x = b.min(x, high);
  return x;
}

/// Few back ends compute on 8-bit floats, and some of those types cannot even name an infinity.
const Value* testable(Builder& b, const Value* x) {
  return bit_width(x->dtype()) <= 8 ? b.widen(x) : x;
}

const Value* is_nan(Builder& b, Site& node) {
  return b.unary(UnaryKind::IsNan, testable(b, node.input(0)));
}

const Value* is_inf(Builder& b, Site& node) {
  const Value* x = testable(b, node.input(0));
  require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive != negative) return b.equal(x, positive ? INFINITY : -INFINITY);
  return positive ? b.unary(UnaryKind::IsInf, x) : b.full(x->shape(), 0, DType::Bool);
}

const Value* cast_to(Builder& b, Site& node, DType dtype) {
  const Value* x = node.input(0);
  const bool saturate = node.flag("saturate", true);
  const auto rounding = parse_enum<ops::Rounding>(node.text("round_mode", "up"));
  if (x->dtype() == dtype) return x;
  if (dtype == DType::Float8E8M0) return ops::to_power_of_two(b, x, rounding, saturate);
  if (!saturate || !is_float(dtype) || bit_width(dtype) != 8) return b.cast(x, dtype);
  if (x->constant) return ops::saturating_cast(b, x, dtype);
  // Accelerators reach these types only by quantizing.
  x = b.cast(x, ops::wider_float(x->dtype(), DType::Float32));
  return b.call(ops::Quantize{.to = dtype}, {x, b.scalar(1, x->dtype())});
}

const Value* bit_cast(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const DType to = to_dtype(node.get<std::int64_t>("to"));
  const bool wraps = !is_float(x->dtype()) && is_integer(to);
  if (x->dtype() == to || (wraps && bit_width(x->dtype()) == bit_width(to))) return b.cast(x, to);
  return b.call(ops::BitCast{to}, {x});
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
  table.add("BitwiseNot", unary(UnaryKind::Not));
  table.add("Ceil", unary(UnaryKind::Ceil));
  table.add("Cos", unary(UnaryKind::Cos));
  table.add("Cosh", unary(UnaryKind::Cosh));
  table.add("Erf", erf);
  table.add("Exp", unary(UnaryKind::Exp));
  table.add("Floor", unary(UnaryKind::Floor));
  table.add("IsInf", is_inf);
  table.add("IsNaN", is_nan);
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
  table.add("BitShift", bit_shift);
  table.add("BitwiseAnd", binary(BinaryKind::And));
  table.add("BitwiseOr", binary(BinaryKind::Or));
  table.add("BitwiseXor", binary(BinaryKind::Xor));
  table.add("Div", binary(BinaryKind::Div));
  table.add("Max", variadic(BinaryKind::Max));
  table.add("Mean", mean);
  table.add("Min", variadic(BinaryKind::Min));
  table.add("Mod", mod);
  table.add("Mul", binary(BinaryKind::Mul));
  table.add("Or", binary(BinaryKind::Or));
  table.add("Pow", pow);
  table.add("Sub", binary(BinaryKind::Sub));
  table.add("Sum", variadic(BinaryKind::Add));
  table.add("Xor", binary(BinaryKind::Xor));

  table.add("Equal", compare(CompareKind::Equal));
  table.add("Greater", compare(CompareKind::Less, /*swapped=*/true));
  table.add("GreaterOrEqual", compare(CompareKind::LessEqual, /*swapped=*/true));
  table.add("Less", compare(CompareKind::Less));
  table.add("LessOrEqual", compare(CompareKind::LessEqual));

  table.add("Clip", clip);
  table.add("Where", [](Builder& b, Site& node) {
    return b.select(node.input(0), node.input(1), node.input(2));
  });
  table.add("BitCast", bit_cast);
  table.add("Cast", [](Builder& b, Site& node) {
    return cast_to(b, node, to_dtype(node.get<std::int64_t>("to")));
  });
  table.add("CastLike",
            [](Builder& b, Site& node) { return cast_to(b, node, node.input(1)->dtype()); });
}

}  // namespace offramp::onnx
