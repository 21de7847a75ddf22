#include "precision/layers.h"

#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/quantized_layers.h"
#include "ops/window.h"
#include "partition/forced.h"
#include "partition/report.h"
#include "partition/unique_names.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::precision {

bool is_product(const Node& node) {
  return is_one_of<ops::MatMul, ops::Linear, ops::RoutedLinear>(node);
}

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers;
  UniqueNames keys;
  for (const Node& node : graph.nodes()) {
    const bool multiplies =
        is_product(node) || is_one_of<ops::Convolution, ops::Deconvolution>(node);
    if (!multiplies || !is_float(node.output()->dtype()) || ops::find_quantized_weights(node)) {
      continue;
    }
    layers.push_back({&node, keys.take(report_entry(node).name)});
  }
  return layers;
}

Support check_quantizable(const Layer& layer, const Mode& mode) {
  constexpr std::int64_t kColours = 4;
  const Node& node = *layer.node;
  if (node.op.as<ops::Deconvolution>()) return declined("it is a transposed convolution");
  if (!node.input(1)->constant) return declined("its second operand is not a weight");
  if (node.output()->dtype() == DType::Float64) return declined("it computes in float64");
  if (layer.weights().element_count() == 0 ||
      !layer.input()->shape()[layer.channel_axis()].is_constant()) {
    return declined("it has no weights, or no fixed number of channels");
  }
  if (node.op.as<ops::RoutedLinear>()) {
    return mode.packs_weights ? accepted() : declined("experts take only {}_weights", mode.name);
  }
  if (layer.is_product()) {
    return passes::is_product_by_weight(node) ? accepted()
                                              : declined("its weights are several matrices");
  }
  if (!mode.quantizes_activations()) return declined("{} is for products alone", mode.name);
  if (node.op.as<ops::Convolution>()->groups > 1) {
    return declined("a convolution in groups gains no speed from 8 bits");
  }
  if (layer.weights().shape()[1] <= kColours) {
    return declined("a convolution of {} channels or fewer gains no speed from 8 bits", kColours);
  }
  return accepted();
}

void keep_if(std::vector<Layer>& layers, Refusals& refusals,
             const std::function<Support(const Layer&)>& check) {
  std::erase_if(layers, [&](const Layer& layer) {
    const Support support = check(layer);
    if (!support) refusals[layer.key] = support.reason;
    return !support;
  });
}

std::vector<Layer> quantizable_layers(const Graph& graph, const Options& options,
                                      Refusals& refusals) {
  const Mode& mode = find_mode(options.precision);
  std::vector<Layer> layers = find_layers(graph);
  keep_if(layers, refusals,
          [&](const Layer& layer) { return check_not_floating(*layer.node, options); });
  keep_if(layers, refusals, [&](const Layer& layer) { return check_quantizable(layer, mode); });
  return layers;
}

std::int64_t count_weights(const std::vector<Layer>& layers, const LayerKeys* keys) {
  std::int64_t count = 0;
  for (const Layer& layer : layers) {
    if (!layer.node->input(1)->constant || (keys != nullptr && !keys->contains(layer.key)))
      continue;
    count += layer.weights().element_count();
  }
  return count;
}

std::string digest_of_weights(const std::vector<Layer>& layers) {
  std::string hashes;
  for (const Layer& layer : layers) {
    if (!layer.node->input(1)->constant) continue;
    hashes += fmt::format("{:x} ", hash_bytes(bytes_of(layer.weights())));
  }
  return fmt::format("{:016x}", hash_bytes(hashes));
}

}  // namespace offramp::precision
