#include "backends/tensorrt/plan_origin.h"

#include "backends/tensorrt/platform.h"

namespace offramp::tensorrt {
namespace {

constexpr int kAmpere = 80;

/// Whether `ours` runs the version-compatible plans of `theirs`.
bool succeeds(const std::string& ours, const std::string& theirs) {
  const std::vector<int> later = parse_version(ours);
  const std::vector<int> earlier = parse_version(theirs);
  return !later.empty() && !earlier.empty() && later[0] == earlier[0] && later >= earlier;
}

std::string gpu_name(const Settings& settings) {
  const Gpu* gpu = find_gpu(settings.device);
  return gpu != nullptr ? gpu->properties().name : "no GPU";
}

}  // namespace

Json describe_origin(const Settings& settings) {
  Json origin = {{"library", library_name(settings.driver->info())},
                 {"version", settings.driver->info().version},
                 {"capability", settings.capability},
                 {"version_compatible", settings.runtime.allows_host_code}};
  if (settings.portability == Portability::SameModel) origin["gpu"] = gpu_name(settings);
  return origin;
}

Support fits_here(const Json& origin, const Settings& settings) {
  const bool has_host_code = origin.value("version_compatible", false);
  if (has_host_code && !settings.runtime.allows_host_code) {
    return declined("it holds host code, which runs only if load is given version_compatible");
  }
  if (!has_host_code && settings.runtime.allows_host_code) {
    return declined("it was built without version_compatible");
  }

  const Driver::Info& driver = settings.driver->info();
  const std::string library = origin.at("library");
  if (library != library_name(driver) &&
      !(has_host_code && succeeds(driver.version, origin.at("version")))) {
    return declined("it was built by {}, and this is {}", library, library_name(driver));
  }

  const int capability = origin.at("capability");
  if (capability != settings.capability &&
      !(settings.portability == Portability::AmpereAndLater &&
        std::min(capability, settings.capability) >= kAmpere)) {
    return declined("it was built for sm{}, and this is sm{}", capability, settings.capability);
  }
  if (origin.contains("gpu") && origin.at("gpu") != gpu_name(settings)) {
    return declined("it was built for {}, and this is {}", origin.at("gpu").get<std::string>(),
                    gpu_name(settings));
  }
  return accepted();
}

}  // namespace offramp::tensorrt
