#include <map>

#include "backends/tensorrt/sdk/sdk.h"

namespace offramp::tensorrt::sdk {
namespace {

using Config = nv::IBuilderConfig;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // A DLA's loadable still needs it.
constexpr auto kDirectIo = nv::BuilderFlag::kDIRECT_IO;
#pragma GCC diagnostic pop

struct Accessor {
  std::function<void(Config&, std::int64_t)> write;
  std::function<std::int64_t(Config&)> read;
};

Accessor flag(nv::BuilderFlag which) {
  return {[=](Config& config, std::int64_t) { config.setFlag(which); },
          [=](Config& config) { return config.getFlag(which); }};
}

Accessor pool(nv::MemoryPoolType which) {
  return {[=](Config& config, std::int64_t bytes) { config.setMemoryPoolLimit(which, bytes); },
          [=](Config& config) { return config.getMemoryPoolLimit(which); }};
}

template <class Result, class Value, class Getter>
Accessor property(Result (Config::*set)(Value) noexcept, Getter get) {
  // In some versions a setter returns whether it worked, which reading back tells anyway.
  return {[=](Config& config, std::int64_t value) { (config.*set)(static_cast<Value>(value)); },
          [=](Config& config) { return static_cast<std::int64_t>((config.*get)()); }};
}

std::map<std::string, Accessor> accessors() {
  using enum nv::BuilderFlag;
  using enum nv::MemoryPoolType;
  return {
      {"BuilderFlag.DEBUG", flag(kDEBUG)},
      {"BuilderFlag.DIRECT_IO", flag(kDirectIo)},
      {"BuilderFlag.GPU_FALLBACK", flag(kGPU_FALLBACK)},
      {"BuilderFlag.SPARSE_WEIGHTS", flag(kSPARSE_WEIGHTS)},
      {"BuilderFlag.TF32", flag(kTF32)},
      {"BuilderFlag.VERSION_COMPATIBLE", flag(kVERSION_COMPATIBLE)},
      {"BuilderFlag.WEIGHT_STREAMING", flag(kWEIGHT_STREAMING)},
      {"MemoryPoolType.DLA_GLOBAL_DRAM", pool(kDLA_GLOBAL_DRAM)},
      {"MemoryPoolType.DLA_LOCAL_DRAM", pool(kDLA_LOCAL_DRAM)},
      {"MemoryPoolType.DLA_MANAGED_SRAM", pool(kDLA_MANAGED_SRAM)},
      {"MemoryPoolType.WORKSPACE", pool(kWORKSPACE)},
      {"DLA_core", property(&Config::setDLACore, &Config::getDLACore)},
      {"avg_timing_iterations",
       property(&Config::setAvgTimingIterations, &Config::getAvgTimingIterations)},
      {"builder_optimization_level",
       property(&Config::setBuilderOptimizationLevel, &Config::getBuilderOptimizationLevel)},
      {"default_device_type",
       property(&Config::setDefaultDeviceType, &Config::getDefaultDeviceType)},
      {"engine_capability", property(&Config::setEngineCapability, &Config::getEngineCapability)},
      {"hardware_compatibility_level",
       property(&Config::setHardwareCompatibilityLevel, &Config::getHardwareCompatibilityLevel)},
      {"max_aux_streams", property(&Config::setMaxAuxStreams, &Config::getMaxAuxStreams)},
  };
}

}  // namespace

std::vector<std::int64_t> configure(Config& config, const BuilderSettings& settings) {
  const std::map<std::string, Accessor> table = accessors();
  for (const BuilderSetting& setting : settings)
    table.at(setting.name).write(config, setting.value);
  std::vector<std::int64_t> held;
  for (const BuilderSetting& setting : settings)
    held.push_back(table.at(setting.name).read(config));
  return held;
}

}  // namespace offramp::tensorrt::sdk
