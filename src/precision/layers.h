#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"
#include "precision/mode.h"

namespace offramp::precision {

/// A product or a convolution outside control flow.
struct Layer {
  const Node* node = nullptr;

  /// Its name in the model, and a number if several share that. Narrowing does not change it.
  std::string key;

  bool is_product() const;
  const Value* input() const { return node->input(0); }
  const Tensor& weights() const { return node->input(1)->constant.value().tensor; }

  /// The axis of the input that the weights sum over.
  std::int64_t channel_axis() const { return is_product() ? input()->rank() - 1 : 1; }
};

/// In the graph's order, without those that the model has quantized itself.
std::vector<Layer> find_layers(const Graph& graph);

Support check_quantizable(const Layer& layer, const Mode& mode);

/// Changes with the weights of any layer.
std::string digest_of_weights(const std::vector<Layer>& layers);

}  // namespace offramp::precision
