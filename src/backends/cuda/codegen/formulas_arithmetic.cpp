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

/// A function whose result has the type of its first operand.
Expr function_of(std::string name, const Exprs& in) {
  return call(in[0].type(), std::move(name), in);
}

Expr unary(ops::UnaryKind kind, DType dtype, const Expr& x, std::string_view grade) {
  using enum ops::UnaryKind;
  switch (kind) {
    case Abs: return function_of("magnitude", {x});
    case Neg: return function_of("negated", {x});
    case Relu: return call(number_type(dtype), instance("larger", number_type(dtype)), {x, 0});
    case Not: return dtype == DType::Bool ? !x : ~x;
    case Round: return function_of("rint", {x});
    case Reciprocal: return 1 / x;
    case IsNan: return unequal(x, x);
    case IsInf: return equal(function_of("magnitude", {x}), highest(DType::Float32));
    case Sigmoid:
    case Exp: return function_of(fmt::format("{}{}", grade, kind), {x});
    default: return function_of(fmt::format("{}", kind), {x});
  }
}

Expr binary(ops::BinaryKind kind, const Node& node, const Exprs& in) {
  using enum ops::BinaryKind;
  switch (kind) {
    case Add: return function_of("plus", in);
    case Sub: return function_of("minus", in);
    case Mul: return function_of("times", in);
    case Div: return function_of("divide", in);
    case FloorDiv: return function_of("floor_divide", in);
    case Rem: return function_of("truncated_remainder", in);
    case Mod: return function_of("floored_remainder", in);
    case Min: return function_of("smaller", in);
    case Max: return function_of("larger", in);
    case And: return in[0] & in[1];
    case Or: return in[0] | in[1];
    case Xor: return in[0] ^ in[1];
    case ShiftLeft: return function_of("shift_left", in);
    case ShiftRight: return function_of("shift_right", in);
    case Pow: break;
  }
  const std::optional<Constant>& exponent = home_of(node.input(1))->constant;
  if (exponent && exponent->tensor.element_count() == 1 &&
      elements<double>(exponent->tensor)[0] == 3) {
    return function_of("times", {function_of("times", {in[0], in[0]}), in[0]});
  }
  return function_of("power", in);
}

Expr cast(DType from, DType to, const Expr& x) {
  if (to == DType::Bool) return unequal(x, 0);
  if (!is_integer(to)) return bit_width(to) >= 32 ? x : rounded(to, x);
  if (!is_float(from)) return x;
  Expr whole = call(CType::Int64, "to_integer", {x});
  if (bit_width(to) >= 8) return whole;
  // Here what is out of range becomes 0, and does not wrap.
  const Expr one = as(CType::Float, 1);
  return choose(x > lowest(to) - one && x < highest(to) + one, whole, 0);
}

Expr expression(const Node& node, const Exprs& in, const Group& group) {
  const DType from = node.input(0)->dtype();
  const std::string_view grade = is_rough(group) && from != DType::Float64 ? "rough_" : "";
  const DType to = node.output()->dtype();
  if (const auto* op = node.op.as<ops::Unary>()) return unary(op->kind, to, in[0], grade);
  if (const auto* op = node.op.as<ops::Binary>()) return binary(op->kind, node, in);
  if (const auto* op = node.op.as<ops::Compare>()) {
    if (op->kind == ops::CompareKind::Equal) return equal(in[0], in[1]);
    return op->kind == ops::CompareKind::Less ? in[0] < in[1] : in[0] <= in[1];
  }
  if (const auto* op = node.op.as<ops::Gelu>()) {
    return function_of(fmt::format("{}gelu{}", grade, op->tanh ? "_by_tanh" : ""), in);
  }
  if (node.op.as<ops::Select>()) return choose(in[0], in[1], in[2]);
  // Storing rounds by itself.
  if (node.op.as<ops::Cast>() && is_float(to) && node.output() == group.stored[0]) return in[0];
  if (node.op.as<ops::Cast>()) return cast(from, to, in[0]);
  if (node.op.as<ops::BitCast>()) {
    const auto member = [](DType dtype, std::string_view name) {
      return fmt::format("{}::{}", element_type(dtype), name);
    };
    const Expr bits = call(CType::Other, member(from, "encode"), in);
    return call(number_type(to), member(to, "decode"),
                {call(CType::Other, instance("bit_cast", member(to, "Bits")), {bits})});
  }
  invariant(node.op.as<Copy>() != nullptr, "every fused operator has a formula");
  return in[0];
}

Expr scaled(Emitter& out, const Node& node, const Position& position, const Expr& guard) {
  // Layers that differ only in their scales share a kernel, if those are not written into it.
  const Value* factor = node.input(1);
  if (home_of(factor)->constant) out.find_in(home_of(factor), home_of(factor));
  const Expr x = as(CType::Float, out.element(node.input(0), position, guard));
  const Expr product = x * out.element(factor, stretched(position, factor->shape()), guard);
  const Value* result = node.output();
  // Storing rounds by itself, and faster.
  if (!is_encoded(result) || result == out.group().stored[0]) {
    return out.code().number(as(CType::Float, product));
  }
  const DType dtype = result->dtype();
  return out.code().number(
      call(number_type(dtype), instance("saturated", element_type(dtype)), {product}));
}

}  // namespace

Expr rounded(DType dtype, const Expr& x) {
  return call(number_type(dtype), instance("rounded", element_type(dtype)), {x});
}

Expr wrapped(Code& code, DType dtype, const Expr& x) {
  const bool is_narrow = is_integer(dtype) && bit_width(dtype) < 32;
  return code.number(is_narrow ? rounded(dtype, x) : as(number_type(dtype), x));
}

Expr highest(DType dtype) {
  if (is_float(dtype)) return call(CType::Float, "infinity", {});
  if (dtype == DType::Bool) return 1;
  const int unused = 64 - bit_width(dtype) + (is_signed_integer(dtype) ? 1 : 0);
  return as(number_type(dtype), Expr::bits(~0ULL >> unused));
}

Expr lowest(DType dtype) {
  if (is_float(dtype)) return -highest(dtype);
  return is_signed_integer(dtype) ? -highest(dtype) - 1 : 0;
}

bool has_arithmetic_formula(const Op& op) {
  return is_one_of<ops::Unary, ops::Binary, ops::Compare, ops::Select, ops::Cast, ops::BitCast,
                   ops::Gelu>(op);
}

Expr arithmetic_formula(Emitter& out, const Node& node, const Position& position,
                        const Expr& guard) {
  if (node.op.as<Scale>()) return scaled(out, node, position, guard);
  Exprs in;
  for (const Value* input : node.inputs) {
    const Position where = stretched(position, input->shape());
    in.push_back(has_steps(node) ? out.exact_element(input, where, guard)
                                 : out.element(input, where, guard));
  }
  return wrapped(out.code(), node.output()->dtype(), expression(node, in, out.group()));
}

}  // namespace offramp::cuda
