#include "passes/patterns.h"

#include <algorithm>
#include <ranges>

#include "ops/elementwise.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

// Each reader of a longer chain would walk all of it.
constexpr int kMaxCasts = 8;

}  // namespace

bool is_computable_float(const Value* x) {
  return is_float(x->dtype()) && bit_width(x->dtype()) >= 16;
}

bool holds_all_of(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (narrow == DType::Bool) return bit_width(wide) >= 16;
  if (bit_width(wide) <= bit_width(narrow) || bit_width(narrow) < 8) return false;
  if (is_float(narrow)) return is_float(wide) && bit_width(narrow) >= 16;
  return is_signed_integer(wide) || (is_unsigned_integer(wide) && is_unsigned_integer(narrow));
}

const Value* before_casts(const Value* x) {
  for (int step = 0; step < kMaxCasts && produced_by<ops::Cast>(x); ++step) {
    if (!is_computable_float(x) || !is_computable_float(x->producer->input(0))) break;
    x = x->producer->input(0);
  }
  return x;
}

const Value* before_widening(const Value* x) {
  while (produced_by<ops::Cast>(x) && is_computable_float(x->producer->input(0)) &&
         holds_all_of(x->dtype(), x->producer->input(0)->dtype())) {
    x = x->producer->input(0);
  }
  return x;
}

Values data_operands(const Node& node) {
  Values data;
  for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
    if (node.op.role(operand) == Role::Data) data.push_back(node.input(operand));
  }
  return data;
}

bool shows_all(const Op& op) { return op.facts().is_view && !op.as<ops::Slice>(); }

std::optional<double> number_in(const Value* x) {
  if (!x->constant || x->constant->tensor.element_count() != 1) return std::nullopt;
  return elements<double>(x->constant->tensor)[0];
}

bool varies_only_in_last(const Value* x, std::int64_t count) {
  const auto leading = std::span(x->shape()).first(std::max<std::int64_t>(x->rank() - count, 0));
  return std::ranges::all_of(leading, [](const Size& extent) { return extent == 1; });
}

bool end_alike(const Shape& one, const Shape& other, std::int64_t count) {
  return std::ssize(one) >= count && std::ssize(other) >= count &&
         std::equal(one.end() - count, one.end(), other.end() - count);
}

bool keeps_matrices(const Value* x) {
  return produced_by<ops::Reshape>(x) && end_alike(x->shape(), x->producer->input(0)->shape(), 2);
}

bool is_product_by_weight(const Node& node) {
  return is_one_of<ops::MatMul, ops::Linear>(node) && node.input(1)->constant &&
         varies_only_in_last(node.input(1), 2);
}

const Value* before_reshapes(const Value* x) {
  while (produced_by<ops::Reshape>(x)) x = x->producer->input(0);
  return x;
}

bool is_range(const Value* x) {
  x = before_reshapes(x);
  if (!x->constant) return produced_by<ops::Iota>(x) != nullptr;
  const Tensor& tensor = x->constant->tensor;
  return std::ranges::equal(elements<std::int64_t>(tensor),
                            std::views::iota(std::int64_t{0}, tensor.element_count()));
}

const Value* before_broadcasts(const Value* x) {
  const auto stretches = [](const Size& from, const Size& to) { return from == 1 || from == to; };
  while (produced_by<ops::Broadcast>(x) &&
         std::ranges::equal(x->producer->input(0)->shape(), x->shape(), stretches)) {
    x = x->producer->input(0);
  }
  return x;
}

}  // namespace offramp::passes
