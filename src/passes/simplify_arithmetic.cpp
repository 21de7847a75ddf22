#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;

bool is_neutral(BinaryKind kind, const Value* operand, bool is_on_the_right) {
  const std::optional<double> value = number(operand);
  if (!value) return false;
  // Adding 0 to a float makes 0 of -0, which a division or a sign can tell.
  const bool is_exact = !is_float(operand->dtype());
  switch (kind) {
    case BinaryKind::Add: return *value == 0 && (is_exact || std::signbit(*value));
    case BinaryKind::Sub: return is_on_the_right && *value == 0 && !std::signbit(*value);
    case BinaryKind::Mul: return *value == 1;
    case BinaryKind::Pow: return is_on_the_right && *value == 1;
    case BinaryKind::And: return operand->dtype() == DType::Bool && *value == 1;
    case BinaryKind::Or: return *value == 0;
    default: return false;
  }
}

const Value* simplify(Builder& /*b*/, const Node& node, const Readers& /*readers*/) {
  if (const auto* op = node.op.as<ops::Binary>()) {
    if (is_neutral(op->kind, node.input(1), true)) return node.input(0);
    if (is_neutral(op->kind, node.input(0), false)) return node.input(1);
  }
  const auto* cast = node.op.as<ops::Cast>();
  if (cast == nullptr || !produced_by<ops::Cast>(node.input(0))) return nullptr;
  const Value* source = node.input(0)->producer->input(0);
  const bool returns = source->dtype() == cast->to;
  return returns && holds_all_of(node.input(0)->dtype(), cast->to) ? source : nullptr;
}

}  // namespace

Graph simplify_arithmetic(const Graph& graph) { return replace_matches(graph, simplify); }

}  // namespace offramp::passes
