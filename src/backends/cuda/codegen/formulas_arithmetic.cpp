#include <algorithm>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "ir/kinds.h"
#include "ops/activation.h"
#include "tensor/elements.h"

namespace offramp::cuda {
namespace {

using Numbers = std::vector<std::string>;

/// Whether all that the kernel stores keeps so few digits that quicker functions will do.
bool is_rough(const Group& group) {
  return std::ranges::all_of(group.stored, [](const Value* value) {
    return is_encoded(value) || (is_float(value->dtype()) && bit_width(value->dtype()) < 32);
  });
}

/// Whether the smallest change of an operand can change the result by much. Such a node must see
/// the same operands as it would find in memory.
bool has_steps(const Node& node) {
  if (const auto* op = node.op.as<ops::Unary>()) {
    using enum ops::UnaryKind;
    return op->kind == Floor || op->kind == Ceil || op->kind == Round || op->kind == Sign ||
           op->kind == IsInf;
  }
  if (const auto* op = node.op.as<ops::Binary>()) {
    using enum ops::BinaryKind;
    return op->kind == FloorDiv || op->kind == Rem || op->kind == Mod;
  }
  if (node.op.as<ops::Cast>()) {
    return !is_float(node.output()->dtype()) || bit_width(node.output()->dtype()) < 16 ||
           bit_width(node.input(0)->dtype()) < 16;
  }
  return node.op.as<ops::Compare>() != nullptr;
}

std::string unary(ops::UnaryKind kind, const Node& node, const std::string& x,
                  std::string_view grade) {
  using enum ops::UnaryKind;
  switch (kind) {
    case Abs: return fmt::format("magnitude({})", x);
    case Neg: return fmt::format("negated({})", x);
    case Relu: return fmt::format("larger<{}>({}, 0)", number_type(node.output()->dtype()), x);
    case Not: return (node.output()->dtype() == DType::Bool ? "!" : "~") + x;
    case Round: return fmt::format("rint({})", x);
    case Reciprocal: return "1 / " + x;
    case IsNan: return fmt::format("{0} != {0}", x);
    case IsInf: return fmt::format("magnitude({}) == infinity()", x);
    case Sigmoid:
    case Exp: return fmt::format("{}{}({})", grade, kind, x);
    default: return fmt::format("{}({})", kind, x);
  }
}

std::string binary(ops::BinaryKind kind, const Node& node, const Numbers& in) {
  using enum ops::BinaryKind;
  const auto call = [&](std::string_view name) {
    return fmt::format("{}({}, {})", name, in[0], in[1]);
  };
  const auto infix = [&](char sign) { return fmt::format("{} {} {}", in[0], sign, in[1]); };
  switch (kind) {
    case Add: return call("plus");
    case Sub: return call("minus");
    case Mul: return call("times");
    case Div: return call("divide");
    case FloorDiv: return call("floor_divide");
    case Rem: return call("truncated_remainder");
    case Mod: return call("floored_remainder");
    case Min: return call("smaller");
    case Max: return call("larger");
    case And: return infix('&');
    case Or: return infix('|');
    case Xor: return infix('^');
    case ShiftLeft: return call("shift_left");
    case ShiftRight: return call("shift_right");
    case Pow: break;
  }
  const std::optional<Constant>& exponent = home_of(node.input(1))->constant;
  if (exponent && exponent->tensor.element_count() == 1 &&
      elements<double>(exponent->tensor)[0] == 3) {
    return fmt::format("times(times({0}, {0}), {0})", in[0]);
  }
  return call("power");
}

std::string cast(DType from, DType to, const std::string& x) {
  if (to == DType::Bool) return x + " != 0";
  if (is_integer(to) && is_float(from) && bit_width(to) < 8) {
    // Here what is out of range becomes 0, and does not wrap.
    return fmt::format("{0} > {1} - 1.0F && {0} < {2} + 1.0F ? to_integer({0}) : 0", x, lowest(to),
                       highest(to));
  }
  if (is_integer(to)) return is_float(from) ? fmt::format("to_integer({})", x) : x;
  return bit_width(to) >= 32 ? x : fmt::format("rounded<{}>({})", element_type(to), x);
}

std::string expression(const Node& node, const Numbers& in, const Group& group) {
  const DType from = node.input(0)->dtype();
  const std::string_view grade = is_rough(group) && from != DType::Float64 ? "rough_" : "";
  const DType to = node.output()->dtype();
  if (const auto* op = node.op.as<ops::Unary>()) return unary(op->kind, node, in[0], grade);
  if (const auto* op = node.op.as<ops::Binary>()) return binary(op->kind, node, in);
  if (const auto* op = node.op.as<ops::Compare>()) {
    const char* order = op->kind == ops::CompareKind::Less ? "<" : "<=";
    return fmt::format("{} {} {}", in[0], op->kind == ops::CompareKind::Equal ? "==" : order,
                       in[1]);
  }
  if (const auto* op = node.op.as<ops::Gelu>()) {
    return fmt::format("{}gelu{}({})", grade, op->tanh ? "_by_tanh" : "", in[0]);
  }
  if (node.op.as<ops::Select>()) return fmt::format("{} ? {} : {}", in[0], in[1], in[2]);
  // Storing rounds by itself.
  if (node.op.as<ops::Cast>() && is_float(to) && node.output() == group.stored[0]) return in[0];
  if (node.op.as<ops::Cast>()) return cast(from, to, in[0]);
  if (node.op.as<ops::BitCast>()) {
    return fmt::format("{0}::decode(bit_cast<{0}::Bits>({1}::encode({2})))", element_type(to),
                       element_type(from), in[0]);
  }
  invariant(node.op.as<Copy>() != nullptr, "every fused operator has a formula");
  return in[0];
}

std::string scaled(Emitter& out, const Node& node, const Position& position,
                   const std::string& guard) {
  // Layers that differ only in their scales share a kernel, if those are not written into it.
  const Value* factor = node.input(1);
  if (home_of(factor)->constant) out.find_in(home_of(factor), home_of(factor));
  const std::string x = out.element(node.input(0), position, guard);
  const std::string product = fmt::format(
      "float({}) * {}", x, out.element(factor, stretched(position, factor->shape()), guard));
  const Value* result = node.output();
  // Storing rounds by itself, and faster.
  if (!is_encoded(result) || result == out.group().stored[0]) {
    return out.code().number("float", product);
  }
  return out.code().number(
      number_type(result->dtype()),
      fmt::format("saturated<{}>({})", element_type(result->dtype()), product));
}

}  // namespace

std::string wrapped(Code& code, DType dtype, const std::string& expression) {
  const bool is_narrow = is_integer(dtype) && bit_width(dtype) < 32;
  return code.number(
      number_type(dtype),
      is_narrow ? fmt::format("rounded<{}>({})", element_type(dtype), expression) : expression);
}

std::string highest(DType dtype) {
  if (is_float(dtype)) return "infinity()";
  if (dtype == DType::Bool) return "1";
  return fmt::format("{}(~0ULL >> {})", number_type(dtype),
                     64 - bit_width(dtype) + (is_signed_integer(dtype) ? 1 : 0));
}

std::string lowest(DType dtype) {
  return is_float(dtype) || is_signed_integer(dtype) ? fmt::format("(-{} - 1)", highest(dtype))
                                                     : "0";
}

bool has_arithmetic_formula(const Op& op) {
  return is_one_of<ops::Unary, ops::Binary, ops::Compare, ops::Select, ops::Cast, ops::BitCast,
                   ops::Gelu>(op);
}

std::string arithmetic_formula(Emitter& out, const Node& node, const Position& position,
                               const std::string& guard) {
  if (node.op.as<Scale>()) return scaled(out, node, position, guard);
  Numbers in;
  for (const Value* input : node.inputs) {
    const Position where = stretched(position, input->shape());
    in.push_back(has_steps(node) ? out.exact_element(input, where, guard)
                                 : out.element(input, where, guard));
  }
  return wrapped(out.code(), node.output()->dtype(), expression(node, in, out.group()));
}

}  // namespace offramp::cuda
