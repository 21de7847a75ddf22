#include "backends/tensorrt/sdk/sdk.h"

namespace offramp::tensorrt::sdk {

void strip(const Network& network, nv::INetworkDefinition& definition, nv::IBuilderConfig& config) {
  if (network.refittable.empty()) return;
  config.setFlag(nv::BuilderFlag::kREFIT_INDIVIDUAL);
  config.setFlag(nv::BuilderFlag::kSTRIP_PLAN);
  for (const layers::WeightsId id : network.refittable) {
    const std::string name = name_of_weights(id);
    checked(definition.setWeightsName(to_native(network.weights[id]), name.c_str()),
            "name weights");
    checked(definition.markWeightsRefittable(name.c_str()), "make weights refittable");
  }
}

void supply_weights(nv::IRefitter& refitter, const NamedTensors& weights) {
  for (const auto& [name, tensor] : weights) {
    checked(refitter.setNamedWeights(name.c_str(), to_native(tensor)), "take " + name);
  }
  checked(refitter.refitCudaEngine(), "refit an engine");
}

}  // namespace offramp::tensorrt::sdk
