#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "precision/mode.h"

namespace offramp::precision {

/// A `MatMul`, a `Linear` or a `RoutedLinear`.
bool is_product(const Node& node);

/// A product or a convolution outside control flow.
struct Layer {
  const Node* node = nullptr;

  /// Its name in the model, and a number if several share that. Narrowing does not change it.
  std::string key;

  bool is_product() const { return precision::is_product(*node); }
  const Value* input() const { return node->input(0); }
  const Tensor& weights() const { return node->input(1)->constant.value().tensor; }

  /// The axis of the input that the weights sum over.
  std::int64_t channel_axis() const { return is_product() ? input()->rank() - 1 : 1; }
};

using LayerKeys = std::set<std::string>;

/// Why a layer stays in floats, by its key.
using Refusals = std::map<std::string, std::string>;

inline constexpr std::string_view kNotFinite = "its weights are not finite";

/// In the graph's order, without those that the model has quantized itself.
std::vector<Layer> find_layers(const Graph& graph);

Support check_quantizable(const Layer& layer, const Mode& mode);

/// Moves the layers that `check` declines to `refusals`.
void keep_if(std::vector<Layer>& layers, Refusals& refusals,
             const std::function<Support(const Layer&)>& check);

/// Those that the precision and the other options let be quantized.
std::vector<Layer> quantizable_layers(const Graph& graph, const Options& options,
                                      Refusals& refusals);

/// How many weights they have, of those in `keys` if that is not null.
std::int64_t count_weights(const std::vector<Layer>& layers, const LayerKeys* keys = nullptr);

/// Changes with the weights of any layer.
std::string digest_of_weights(const std::vector<Layer>& layers);

}  // namespace offramp::precision
