#include "precision/quantize.h"

#include <unordered_map>

#include "fold/constants.h"
#include "ir/extract.h"
#include "ir/verify.h"
#include "ops/quantization.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"

// Only what a layer reads is quantized. Its result stays in floats, through its bias, activation
// and residual, up to the next layer's Quantize, so that a back end can do all that in one kernel.

namespace offramp::precision {
namespace {

class Quantizer {
 public:
  Quantizer(const Graph& graph, const Recipes& recipes, const LayerKeys& chosen) {
    ValueTable<std::size_t> other_uses = count_uses(graph);
    for (const Layer& layer : find_layers(graph)) {
      if (!chosen.contains(layer.key)) continue;
      const Recipe& recipe = *(recipes_[layer.node] = &recipes.at(layer.key));
      if (layer.is_product() || recipe.codes.dtype() != DType::Int8) continue;
      shortcuts_[layer.input()] = recipe.input.get();
      --other_uses[layer.input()];
    }
    // A convolution's shortcut reads the codes too, if then the floats need never be stored.
    // Float8 is too coarse for that, and so is int8 for the outliers in a transformer's shortcuts.
    for (const Node& node : graph.nodes()) {
      if (!is_sum(node)) continue;
      for (const Value* input : node.inputs) --other_uses[input];
    }
    std::erase_if(shortcuts_, [&](const auto& entry) {
      return other_uses[entry.first] > 0 || entry.first->producer == nullptr;
    });
  }

  std::optional<Values> operator()(Builder& plain, const Node& node, const Node& original) {
    Builder b(plain.graph(), fold_constants);
    b.set_source(plain.source());
    Values inputs = node.inputs;
    if (is_sum(original)) {
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        const auto shortcut = shortcuts_.find(original.input(index));
        if (shortcut != shortcuts_.end())
          inputs[index] = rounded(b, inputs[index], *shortcut->second);
      }
      return inputs == node.inputs ? std::nullopt : std::optional(plain.apply(node.op, inputs));
    }
    if (!recipes_.contains(&original)) return std::nullopt;

    const Recipe& recipe = *recipes_.at(&original);
    const DType dtype = inputs[0]->dtype();
    inputs[0] = rounded(b, inputs[0], *recipe.input);
    const Values weights = {b.constant(recipe.codes), b.constant(converted(recipe.scales, dtype))};
    inputs[1] = b.reshape(b.call(ops::Dequantize{recipe.axis}, weights), inputs[1]->shape());
    if (!recipe.drift.empty()) {
      const Value* drift = vector_of(b, recipe.drift, dtype);
      inputs.resize(3);
      inputs[2] = inputs[2] != nullptr ? b.add(inputs[2], drift) : drift;
    }
    return plain.apply(node.op, inputs);
  }

 private:
  static bool is_sum(const Node& node) {
    return passes::is<ops::Binary>(node, ops::BinaryKind::Add);
  }

  static const Value* vector_of(Builder& b, const std::vector<float>& numbers, DType dtype) {
    return b.constant(make_tensor(dtype, {std::ssize(numbers)}, numbers));
  }

  const Value* rounded(Builder& b, const Value* x, const InputRecipe& recipe) {
    const Value*& codes = codes_[{x, &recipe}];
    const Value* scale = b.scalar(recipe.scale, x->dtype());
    if (codes == nullptr) {
      if (!recipe.smoothing.empty()) x = b.mul(x, vector_of(b, recipe.smoothing, x->dtype()));
      codes = b.call(ops::Quantize{recipe.codes}, {x, scale});
    }
    // Each reader has its own, so that it can fuse with it.
    return b.call(ops::Dequantize(), {codes, scale});
  }

  std::unordered_map<const Node*, const Recipe*> recipes_;
  std::unordered_map<const Value*, const InputRecipe*> shortcuts_;
  std::map<std::pair<const Value*, const InputRecipe*>, const Value*> codes_;
};

}  // namespace

Graph quantize(const Recipes& recipes, const Graph& graph, const LayerKeys& chosen) {
  Graph result =
      passes::remove_dead_code(rewrite_outermost(graph, Quantizer(graph, recipes, chosen)));
  verify(result);
  return result;
}

}  // namespace offramp::precision
