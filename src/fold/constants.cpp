#include "fold/constants.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "ops/movement.h"

namespace offramp {
namespace {

constexpr std::int64_t kAlwaysWorthFolding = 1 << 16;

bool uses_symbols(const Op& op) {
  bool found = false;
  op.visit_sizes({.used = [&](Size& size) { found = found || !size.is_constant(); }});
  return found;
}

bool is_worth_folding(Builder& builder, const Node& node) {
  Operands operands(types_of(node.inputs), node.bodies, builder.symbols());
  std::int64_t growth = 0;
  for (const Value* input : node.inputs) growth -= input->constant->tensor.element_count();
  for (const Type& result : node.op.infer(operands)) {
    if (is_static(result.shape)) growth += element_count(evaluate(result.shape));
  }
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
      uses_symbols(node.op) || !node.defined_symbols().empty() || !reference::has_kernel(node.op) ||
      !is_worth_folding(builder, node)) {
    return std::nullopt;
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
