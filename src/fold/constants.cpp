#include "fold/constants.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "fold/meter.h"
#include "ir/kinds.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/window.h"

namespace offramp {
namespace {

constexpr std::int64_t kAlwaysWorthFolding = 1 << 16;
constexpr std::int64_t kMaxFoldedWindow = 1 << 12;

bool uses_symbols(const Op& op) {
  bool found = false;
  op.read_sizes({.used = [&](const Size& size) { found = found || !size.is_constant(); }});
  return found;
}

/// An empty tensor counts as if it were not, since kernels still walk its other axes.
double extent_of(const Shape& shape) {
  double count = 1;
  for (const Size& extent : shape) count *= std::max(static_cast<double>(extent.offset()), 1.0);
  return count;
}

bool is_worth_folding(const Node& node, const Types& results) {
  double growth = 0;
  // An operand that is repeated counts once, or joining a constant to itself would be free.
  for (const Value* input : std::set(node.inputs.begin(), node.inputs.end())) {
    growth -= static_cast<double>(input->constant->tensor.element_count());
  }
  for (const Type& result : results) growth += extent_of(result.shape);
  // Only a pool's work is not bounded by the sizes of its tensors.
  const auto* pool = node.op.as<ops::Pool>();
  if (pool != nullptr && extent_of(to_shape(pool->kernel)) > kMaxFoldedWindow) return false;
  return growth <= kAlwaysWorthFolding;
}

std::vector<Tensor> apply_to(const Op& op, const std::vector<Tensor>& inputs) {
  if (const auto* reshape = op.as<ops::Reshape>()) {
    return {inputs.at(0).reshaped(evaluate(reshape->shape))};
  }
  if (const auto* split = op.as<ops::SplitBytes>()) {
    const auto bytes = std::make_shared<Tensor>(inputs.at(0));
    Dims shape = bytes->shape();
    shape.back() *= 8 / bit_width(split->to);
    return {Tensor(split->to, shape, bytes->data(), Device::Host, bytes)};
  }
  return reference::evaluate(op, inputs);
}

}  // namespace

bool can_evaluate(const Node& node) {
  return node.bodies.empty() && !uses_symbols(node.op) && node.defined_symbols().empty() &&
         reference::has_kernel(node.op);
}

std::optional<Values> fold_constants(Builder& builder, const Node& node) {
  const auto is_constant = [](const Value* input) { return input->constant.has_value(); };
  if (!std::ranges::all_of(node.inputs, is_constant) || !can_evaluate(node)) return std::nullopt;
  Operands operands(node, builder.symbols());
  const Types types = node.op.infer(operands);
  // These share their operand's memory.
  if (!is_one_of<ops::Reshape, ops::SplitBytes>(node)) {
    if (!is_worth_folding(node, types)) return std::nullopt;
    for (const Type& type : types)
      FoldingMeter::charge(byte_count(type.dtype, evaluate(type.shape)));
  }
  return evaluate_constants(builder, node);
}

Values evaluate_constants(Builder& builder, const Node& node) {
  std::vector<Tensor> tensors;
  std::vector<std::shared_ptr<const Origin>> origins;
  for (const Value* input : node.inputs) {
    const auto& [tensor, origin] = *input->constant;
    tensors.push_back(tensor);
    if (origin) origins.push_back(origin);
  }

  Values results;
  for (Tensor& tensor : apply_to(node.op, tensors)) {
    Constant constant = {std::move(tensor)};
    if (!origins.empty()) constant.origin = make_origin({.inputs = origins});
    results.push_back(builder.graph().add_constant(std::move(constant)));
  }
  return results;
}

}  // namespace offramp
