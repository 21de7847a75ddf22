#pragma once

#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "backends/tensorrt/network.h"

namespace offramp::tensorrt {

/// Fills in the model's nodes behind each of an engine's layers. `description` is the JSON of
/// TensorRT's inspector, which holds the metadata of the layers that were fused into each.
void attribute_layers(std::vector<LayerTime>& times, std::string_view description,
                      const Network& network, const Graph& region);

}  // namespace offramp::tensorrt
