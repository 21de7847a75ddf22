#include "backends/tensorrt/layer_names.h"

#include <algorithm>
#include <map>

#include "backends/tensorrt/net.h"
#include "support/json.h"

namespace offramp::tensorrt {
namespace {

std::map<std::string, std::string> metadata_by_name(std::string_view description) {
  std::map<std::string, std::string> metadata;
  const Json json = Json::parse(description, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("Layers")) return metadata;
  for (const Json& layer : json["Layers"]) {
    if (layer.contains("Name") && layer.contains("Metadata") && layer["Name"].is_string()) {
      metadata[layer["Name"]] = dump(layer["Metadata"]);
    }
  }
  return metadata;
}

/// The name of one of our layers, "module: node (kind 12)", in its two parts.
struct LayerName {
  std::string node;
  std::string tag;  // "(kind 12)", which no other layer has.
};

std::vector<LayerName> split_names(const Network& network, const Graph& region) {
  std::map<std::string, std::string> nodes_by_stem;
  for (const Node& node : region.nodes()) {
    nodes_by_stem[layer_stem(node)] =
        node.source->name.empty() ? node.op.label() : node.source->name;
  }
  std::vector<LayerName> names;
  for (const Layer& layer : network.layers) {
    const std::size_t space = layer.name.rfind(" (");
    const std::string stem = layer.name.substr(0, space);
    names.push_back(
        {nodes_by_stem.contains(stem) ? nodes_by_stem[stem] : stem, layer.name.substr(space + 1)});
  }
  return names;
}

}  // namespace

void attribute_layers(std::vector<LayerTime>& times, std::string_view description,
                      const Network& network, const Graph& region) {
  std::map<std::string, std::string> metadata = metadata_by_name(description);
  const std::vector<LayerName> names = split_names(network, region);
  for (LayerTime& time : times) {
    const std::string text = time.kernel + metadata[time.kernel];
    for (const auto& [node, tag] : names) {
      if (text.find(tag) != std::string::npos && std::ranges::count(time.nodes, node) == 0) {
        time.nodes.push_back(node);
      }
    }
  }
}

}  // namespace offramp::tensorrt
