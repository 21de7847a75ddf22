#include <set>

#include "backends/tensorrt/sdk/sdk.h"

namespace offramp::tensorrt::sdk {

void strip(const BuildRequest& request, nv::INetworkDefinition& definition,
           nv::IBuilderConfig& config) {
  const Network& network = request.network;
  if (!request.strips && network.refittable.empty()) return;
  config.setFlag(request.strips ? nv::BuilderFlag::kREFIT_IDENTICAL
                                : nv::BuilderFlag::kREFIT_INDIVIDUAL);
  config.setFlag(nv::BuilderFlag::kSTRIP_PLAN);
  for (layers::WeightsId id = 0; id < std::ssize(network.weights); ++id) {
    const bool is_marked = std::ranges::binary_search(network.refittable, id);
    const Tensor& array = network.weights[id];
    if (array.element_count() == 0 || !(request.strips || is_marked)) continue;
    const std::string name = name_of_weights(id);
    checked(definition.setWeightsName(to_native(array), name.c_str()), "name weights");
    checked(!is_marked || definition.markWeightsRefittable(name.c_str()),
            "make weights refittable");
  }
}

void supply_weights(nv::IRefitter& refitter, const LoadRequest& request) {
  std::vector<const char*> names(refitter.getAllWeights(0, nullptr));
  if (!names.empty()) refitter.getAllWeights(static_cast<std::int32_t>(names.size()), names.data());
  std::erase(names, nullptr);
  const std::set<std::string_view> wanted(names.begin(), names.end());
  for (const auto& [name, tensor] : request.weights) {
    if (!request.needs_all_weights && !wanted.contains(name)) continue;
    checked(refitter.setNamedWeights(name.c_str(), to_native(tensor)), "take " + name);
  }
  checked(refitter.refitCudaEngine(), "refit an engine");
}

}  // namespace offramp::tensorrt::sdk
