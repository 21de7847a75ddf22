// What each of Offramp's operators does to complex operands.

#include "import/torch/complex/primitives.h"

#include "import/torch/complex/complex.h"
#include "import/torch/complex/functions.h"
#include "ir/kinds.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/pairs.h"
#include "ops/window.h"

namespace offramp::torch {
namespace {

using ops::BinaryKind;
using ops::ReduceKind;
using ops::ScatterKind;

template <class T, class... Kinds>
bool has_kind(const Op& op, Kinds... kinds) {
  return op.as<T>() != nullptr && ((op.as<T>()->kind == kinds) || ...);
}

/// The operator that does to pairs what `op` does to elements, and leaves their last axis alone.
std::optional<Op> on_pairs(const Op& op) {
  const auto extended = [](auto list, const auto& last) {
    list.emplace_back(last);
    return list;
  };
  if (const auto* reshape = op.as<ops::Reshape>()) {
    return make_op(ops::Reshape{extended(reshape->shape, 2)});
  }
  if (const auto* broadcast = op.as<ops::Broadcast>()) {
    return make_op(ops::Broadcast{extended(broadcast->shape, 2)});
  }
  if (const auto* transpose = op.as<ops::Transpose>()) {
    return make_op(ops::Transpose{extended(transpose->order, std::ssize(transpose->order))});
  }
  if (const auto* slice = op.as<ops::Slice>()) {
    return make_op(ops::Slice{extended(slice->starts, 0), extended(slice->shape, 2),
                              extended(slice->steps, 1)});
  }
  const bool suits = is_one_of<ops::Concat, ops::Gather, ops::GatherNd, ops::Expect>(op) ||
                     has_kind<ops::ScatterNd>(op, ScatterKind::Replace, ScatterKind::Add) ||
                     has_kind<ops::Reduce>(op, ReduceKind::Sum, ReduceKind::Mean) ||
                     has_kind<ops::Cumulative>(op, ReduceKind::Sum) ||
                     has_kind<ops::Unary>(op, ops::UnaryKind::Neg) ||
                     has_kind<ops::Binary>(op, BinaryKind::Add, BinaryKind::Sub);
  return suits ? std::optional(op) : std::nullopt;
}

/// Whether the real parts of the result come from the real parts alone, and the imaginary likewise.
bool keeps_parts_apart(const Op& op) {
  return is_one_of<ops::Pad, ops::GatherElements>(op) ||
         has_kind<ops::ScatterElements>(op, ScatterKind::Replace, ScatterKind::Add);
}

/// `change` of each float operand. The others are indices and conditions.
Values changed(Builder& b, Values operands, const Value* (*change)(Builder&, const Value*)) {
  for (const Value*& x : operands) x = is_float(x->dtype()) ? change(b, x) : x;
  return operands;
}

const Value* imaginary_part(Builder& b, const Value* x) {
  return ops::pairs::imaginary_part(b, to_pairs(b, x));
}

const Value* apply_to_each_part(Builder& b, const Node& node) {
  const Value* real = b.apply(node.op, changed(b, node.inputs, real_part)).at(0);
  const Value* imaginary = b.apply(node.op, changed(b, node.inputs, imaginary_part)).at(0);
  return from_pairs(b, ops::pairs::join(b, real, imaginary));
}

/// For (input, weights, optional bias).
const Value* convolve(Builder& b, const Node& node) {
  const Values real = changed(b, node.inputs, real_part);
  const Values imaginary = changed(b, node.inputs, imaginary_part);
  Values mixed = imaginary;
  mixed[0] = real[0];
  const auto term = [&](const Values& in) { return Term(b, b.apply(node.op, in).at(0)); };
  const Term first = term(real);
  const Term second = term(mixed);
  const Complex sum = {first - term({imaginary[0], imaginary[1]}),
                       second + term({imaginary[0], real[1]})};
  return sum.value(b);
}

/// The pairs, or a real tensor that stretches to both parts.
const Value* with_parts_axis(Builder& b, const Value* x) {
  return is_complex(x) ? to_pairs(b, x) : b.unsqueeze(x, {x->rank()});
}

const Value* convert(Builder& b, const Value* x, DType dtype) {
  if (is_float(dtype)) return from_pairs(b, b.cast(to_pairs(b, x), dtype));
  if (dtype != DType::Bool) return b.cast(real_part(b, x), dtype);
  const Complex z = Complex::of(b, x);
  return (z.real.to(dtype) | z.imaginary.to(dtype)).value();
}

const Value* unary(Builder& b, ops::UnaryKind kind, const Value* x) {
  using enum ops::UnaryKind;
  const Complex z = Complex::of(b, b.widen(x));
  if (kind == IsNan || kind == IsInf) return (z.real.apply(kind) | z.imaginary.apply(kind)).value();
  if (kind == Abs) return hypot(z.real, z.imaginary).to(x->dtype()).value();
  const ComplexFunction function = complex_function(kind);
  return function != nullptr ? b.cast(function(z).value(b), x->dtype()) : nullptr;
}

const Value* binary(Builder& b, BinaryKind kind, const Value* left, const Value* right) {
  const bool scales = (kind == BinaryKind::Mul && is_complex(left) != is_complex(right)) ||
                      (kind == BinaryKind::Div && !is_complex(right));
  if (scales) {
    const Value* x = with_parts_axis(b, left);
    return from_pairs(b, b.binary(kind, x, with_parts_axis(b, right)));
  }
  if (kind == BinaryKind::Mul) {
    return from_pairs(b, ops::pairs::multiply(b, to_pairs(b, left), to_pairs(b, right)));
  }
  if (kind != BinaryKind::Div && kind != BinaryKind::Pow) return nullptr;
  const Complex x = Complex::of(b, b.widen(left));
  const Complex y = Complex::of(b, b.widen(right));
  return b.cast((kind == BinaryKind::Div ? x / y : power(x, y)).value(b), left->dtype());
}

/// Magnitudes multiply, and angles add up.
template <class Reduction>
const Value* product(Builder& b, Reduction op, const Value* x) {
  const Complex z = Complex::of(b, b.widen(x));
  const Term length(b, b.call(op, {hypot(z.real, z.imaginary).value()}));
  op.kind = ReduceKind::Sum;
  const Term angle(b, b.call(op, {atan2(z.imaginary, z.real).value()}));
  return b.cast(polar(length, angle).value(b), x->dtype());
}

/// Null if it is not supported.
const Value* translated(Builder& b, const Node& node) {
  const Op& op = node.op;
  const Values& in = node.inputs;
  if (const std::optional<Op> same = on_pairs(op)) {
    return from_pairs(b, b.apply(*same, changed(b, in, to_pairs)).at(0));
  }
  if (keeps_parts_apart(op)) return apply_to_each_part(b, node);
  if (is_one_of<ops::Convolution, ops::Deconvolution>(op)) return convolve(b, node);
  if (op.as<ops::Select>()) {
    Values operands = changed(b, in, to_pairs);
    operands[0] = with_parts_axis(b, in[0]);
    return from_pairs(b, b.apply(op, operands).at(0));
  }
  if (op.as<ops::MatMul>()) {
    const Value* left = with_parts_axis(b, in[0]);
    return from_pairs(b, ops::pairs::matmul(b, left, to_pairs(b, in[1])));
  }
  if (has_kind<ops::Compare>(op, ops::CompareKind::Equal)) {
    const Complex x = Complex::of(b, in[0]);
    return (x == Complex::of(b, in[1])).value();
  }
  if (has_kind<ops::Reduce>(op, ReduceKind::Product)) {
    return product(b, *op.as<ops::Reduce>(), in[0]);
  }
  if (const auto* running = op.as<ops::Cumulative>()) return product(b, *running, in[0]);
  if (const auto* cast = op.as<ops::Cast>()) return convert(b, in[0], cast->to);
  if (const auto* function = op.as<ops::Unary>()) return unary(b, function->kind, in[0]);
  if (const auto* function = op.as<ops::Binary>()) return binary(b, function->kind, in[0], in[1]);
  return nullptr;
}

}  // namespace

const Value* apply_to_complex(Builder& b, const Node& node) {
  const Value* result = translated(b, node);
  require(result != nullptr, "it needs {} of complex numbers, which is not supported",
          node.op.label());
  return result;
}

}  // namespace offramp::torch
