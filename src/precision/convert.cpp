#include "precision/convert.h"

#include <algorithm>

#include "fold/constants.h"
#include "ir/bodies.h"
#include "ir/verify.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/layers.h"
#include "precision/masks.h"
#include "precision/roles.h"

namespace offramp::precision {
namespace {

/// Each narrowed node is put between casts. A cast down then looks through the cast up before it,
/// so only those at the edges of the narrow part stay alive.
class Narrowing {
 public:
  Narrowing(const Policy& policy, Weights weights) : policy_(policy), weights_(weights) {}

  std::optional<Values> operator()(Builder& plain, const Node& node, const Node& original) {
    Builder b(plain.graph(), fold_constants);
    b.set_source(plain.source());
    if (const auto* cast = node.op.as<ops::Cast>(); cast && raised_.contains(node.input(0))) {
      return Values{b.cast(node.input(0)->producer->input(0), cast->to)};
    }
    if (!policy_.narrowed.contains(&original)) return std::nullopt;

    Values inputs = node.inputs;
    const bool has_large_masks = policy_.with_large_masks.contains(&original);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (!narrows_operand(node, index) || (has_large_masks && node.op.role(index) == Role::Mask))
        continue;
      const bool is_weight = is_product(node) ? index == 1 : node.op.as<ops::Gather>() != nullptr;
      inputs[index] =
          lowered(is_weight && weights_ == Weights::Unfolded ? plain : b, inputs[index]);
    }
    const Op op = has_large_masks ? lower_masks(b, node.op, inputs) : node.op;
    Values outputs = plain.apply(op, inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (original.output(index)->dtype() != DType::Float32) continue;
      outputs[index] = plain.cast(outputs[index], DType::Float32);
      raised_.insert(outputs[index]);
    }
    return outputs;
  }

 private:
  const Value* lowered(Builder& b, const Value* x) {
    if (raised_.contains(x)) return x->producer->input(0);
    const Value*& result = lowered_[x];
    if (result != nullptr) return result;
    if (!produced_by<ops::Dequantize>(x)) return result = b.cast(origin_of(x), policy_.narrow);
    // Back ends keep the codes only if the layer reads them with no cast between.
    Builder folding(b.graph(), fold_constants);
    Values parts = x->producer->inputs;
    parts[1] = folding.cast(parts[1], policy_.narrow);
    return result = b.apply(x->producer->op, parts).at(0);
  }

  /// Changes the operands of attention, and returns what then takes them. Layers share their masks.
  Op lower_masks(Builder& b, const Op& op, Values& operands) {
    const std::string kind =
        fmt::format("{} {} {}", to_text(op), operands[0]->type, operands[1]->type);
    NarrowMasks& found = masks_[{Values(operands.begin() + 3, operands.end()), kind}];
    if (found.masks.empty())
      found = narrow_masks(b, *op.as<ops::Attention>(), operands, policy_.narrow);
    if (found.query_factor != nullptr) operands[0] = b.mul(operands[0], found.query_factor);
    operands.resize(found.op.first_mask());
    operands.insert(operands.end(), found.masks.begin(), found.masks.end());
    return make_op(found.op);
  }

  /// What the model itself cast to float32, if a cast from there gives the same.
  static const Value* origin_of(const Value* x) {
    if (!produced_by<ops::Cast>(x)) return x;
    const Value* source = x->producer->input(0);
    const bool is_plain = source->dtype() == DType::Bool || bit_width(source->dtype()) == 16;
    return is_plain ? source : x;
  }

  const Policy& policy_;
  Weights weights_;
  ValueSet raised_;
  std::unordered_map<const Value*, const Value*> lowered_;
  std::map<std::pair<Values, std::string>, NarrowMasks> masks_;
};

}  // namespace

Graph narrow(const Graph& graph, const Policy& policy, Weights weights) {
  Graph result = passes::remove_dead_code(
      rewrite(graph, Rewrite{[&](const Graph&) { return Narrowing(policy, weights); }}));
  verify(result);
  return result;
}

Graph widen(const Graph& graph) {
  Graph result(graph.symbols());
  Values inputs;
  for (const Value* input : graph.inputs()) {
    inputs.push_back(result.add_input(input->name, input->type));
  }
  const Values outputs = inline_body(result, graph, inputs);
  Builder b(result);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const bool is_state = std::ranges::count(graph.states(), index, &State::output) > 0;
    const bool widens = !is_state && passes::is_computable_float(outputs[index]);
    result.add_output(graph.outputs()[index].name,
                      widens ? b.widen(outputs[index]) : outputs[index]);
  }
  for (const State& state : graph.states()) result.add_state(state);
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    result = passes::remove_dead_code(passes::truncate(result, dtype, DType::Float32));
  }
  return result;
}

}  // namespace offramp::precision
