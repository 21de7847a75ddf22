#include "fold/constants.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "fold/meter.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace offramp {
namespace {

constexpr std::int64_t kAlwaysWorthFolding = 1 << 16;
constexpr std::int64_t kMaxFoldedWindow = 1 << 12;

bool uses_symbols(const Op& op) {
  bool found = false;
  op.visit_sizes({.used = [&](Size& size) { found = found || !size.is_constant(); }});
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
  return reference::evaluate(op, inputs);
}

}  // namespace

std::optional<Values> fold_constants(Builder& builder, const Node& node) {
  const auto is_constant = [](const Value* input) { return input->constant.has_value(); };
  if (!std::ranges::all_of(node.inputs, is_constant) || !node.bodies.empty() ||
      uses_symbols(node.op) || !node.defined_symbols().empty() || !reference::has_kernel(node.op)) {
    return std::nullopt;
  }
  Operands operands(types_of(node.inputs), node.bodies, builder.symbols());
  const Types types = node.op.infer(operands);
  // A reshape shares its operand's memory.
  if (!node.op.as<ops::Reshape>()) {
    if (!is_worth_folding(node, types)) return std::nullopt;
    for (const Type& type : types)
      FoldingMeter::charge(byte_count(type.dtype, evaluate(type.shape)));
  }

  std::vector<Tensor> tensors;
  std::vector<std::shared_ptr<const Origin>> origins;
  bool from_weights = false;
  for (const Value* input : node.inputs) {
    const auto& [tensor, origin] = *input->constant;
    tensors.push_back(tensor);
    origins.push_back(origin ? origin : make_origin({.type = input->type, .literal = tensor}));
    from_weights = from_weights || origin;
  }

  Values results;
  for (Tensor& tensor : apply_to(node.op, tensors)) {
    Constant constant = {std::move(tensor)};
    if (from_weights) {
      constant.origin = make_origin({.type = type_of(constant.tensor),
                                     .op = node.op,
                                     .inputs = origins,
                                     .output = results.size()});
    }
    results.push_back(builder.graph().add_constant(std::move(constant)));
  }
  return results;
}

Tensor replay(const Origin& origin, const std::map<std::string, Tensor>& weights) {
  std::set<const Origin*> seen;
  std::vector<const Origin*> steps;
  collect_origins(origin, seen, steps);
  std::map<const Origin*, Tensor> values;
  for (const Origin* step : steps) {
    if (step->weight) {
      const auto given = weights.find(*step->weight);
      require(given != weights.end() && type_of(given->second) == step->type,
              "the weight {} must be given, as a {}", in_quotes(*step->weight), step->type);
      values[step] = given->second;
    } else if (step->literal) {
      values[step] = *step->literal;
    } else if (step->op) {
      std::vector<Tensor> inputs;
      for (const auto& input : step->inputs) inputs.push_back(values.at(input.get()));
      values[step] = apply_to(*step->op, inputs).at(step->output);
    }
  }
  return values.at(&origin);
}

}  // namespace offramp
