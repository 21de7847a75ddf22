#include "precision/roles.h"

#include <algorithm>
#include <cmath>

#include "ops/window.h"
#include "passes/patterns.h"

namespace offramp::precision {
namespace {

using namespace ops;

bool is_never_negative(const Value* x, int reach) {
  if (x->constant) return passes::number_in(x).value_or(-1) >= 0;
  if (x->producer == nullptr || reach == 0) return false;
  const Node& node = *x->producer;
  const auto holds = [&](const Value* input) { return is_never_negative(input, reach - 1); };
  if (passes::is<Unary>(node, UnaryKind::Relu)) return true;
  if (passes::is<Binary>(node, BinaryKind::Max)) return std::ranges::any_of(node.inputs, holds);
  const bool keeps_signs = is_clamp(node) || node.op.facts().moves_data || node.op.as<Pool>();
  return keeps_signs && std::ranges::all_of(passes::data_operands(node), holds);
}

}  // namespace

bool is_never_negative(const Value* x) {
  constexpr int kReach = 4;
  return is_never_negative(x, kReach);
}

bool narrows_operand(const Node& node, std::size_t operand) {
  return node.input(operand)->dtype() == DType::Float32 && node.op.role(operand) != Role::Setting;
}

bool is_clamp(const Node& node) {
  return passes::is<Binary>(node, BinaryKind::Min) || passes::is<Binary>(node, BinaryKind::Max);
}

double largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : std::span(tensor.data<float>(), tensor.element_count())) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace offramp::precision
