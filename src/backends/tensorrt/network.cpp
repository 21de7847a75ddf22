#include "backends/tensorrt/network.h"

#include "support/json.h"
#include "tensor/dtype.h"

template <>
struct nlohmann::adl_serializer<offramp::DType> {
  static void to_json(offramp::Json& json, offramp::DType dtype) { json = to_text(dtype); }
  static void from_json(const offramp::Json& json, offramp::DType& dtype) {
    dtype = offramp::parse_dtype(json.get<std::string>());
  }
};

namespace offramp::tensorrt {
namespace {

/// Calls `visit` with a default of each kind of layer.
template <class Visit>
void for_each_kind(const Visit& visit) {
  [&]<class... Kinds>(std::variant<Kinds...>*) {
    (visit(Kinds()), ...);
  }(static_cast<layers::Settings*>(nullptr));
}

template <class Kind>
Json settings_json(const Kind& settings) {
  if constexpr (HasFields<Kind>) return settings;
  return Json::object();
}

Json layer_json(const Layer& layer) {
  Json json = {{"name", layer.name}};
  std::visit(
      [&](const auto& settings) {
        json["kind"] = settings.kind;
        json["settings"] = settings_json(settings);
      },
      layer.settings);
  json["inputs"] = layer.inputs;
  json["outputs"] = layer.outputs;
  json["metadata"] = layer.metadata;
  return json;
}

Layer parse_layer(const Json& json) {
  Layer layer = {{}, json.at("name"), json.at("metadata"), json.at("inputs"), json.at("outputs")};
  for_each_kind([&]<class Kind>(Kind settings) {
    if (json.at("kind").get_ref<const std::string&>() != Kind::kind) return;
    if constexpr (HasFields<Kind>) json.at("settings").get_to(settings);
    layer.settings = settings;
  });
  return layer;
}

}  // namespace

std::string name_of_weights(layers::WeightsId id) { return fmt::format("weights {}", id); }

std::string to_json(const BuildRequest& request, int indent) {
  const Network& network = request.network;
  Json json = {{"inputs", network.inputs},   {"layers", Json::array()},
               {"outputs", network.outputs}, {"weights", Json::array()},
               {"profile", request.profile}, {"capability", request.capability}};
  for (const Layer& layer : network.layers) json["layers"].push_back(layer_json(layer));
  for (const Tensor& weights : network.weights) {
    json["weights"].push_back({{"dtype", weights.dtype()}, {"shape", weights.shape()}});
  }
  // Only where they are set, since saved engines are known by the hash of this text.
  if (request.device != 0) json["device"] = request.device;
  if (!request.settings.empty()) json["settings"] = request.settings;
  if (!request.plugins.empty()) json["plugins"] = request.plugins;
  if (!network.refittable.empty()) json["refittable"] = network.refittable;
  return dump(json, indent);
}

BuildRequest parse_build_request(std::string_view text) {
  const Json json = Json::parse(text);
  BuildRequest request = {
      {json.at("inputs"), {}, json.at("outputs"), {}}, json.at("profile"), json.at("capability")};
  request.device = json.value("device", 0);
  request.settings = json.value("settings", BuilderSettings());
  request.network.refittable = json.value("refittable", request.network.refittable);
  request.plugins = json.value("plugins", request.plugins);
  for (const Json& layer : json.at("layers")) request.network.layers.push_back(parse_layer(layer));
  for (const Json& weights : json.at("weights")) {
    request.network.weights.emplace_back(weights.at("dtype").get<DType>(),
                                         weights.at("shape").get<Dims>());
  }
  return request;
}

std::string layer_schema() {
  Json schema;
  for_each_kind([&](const auto& kind) { schema[std::string(kind.kind)] = settings_json(kind); });
  return dump(schema);
}

}  // namespace offramp::tensorrt
