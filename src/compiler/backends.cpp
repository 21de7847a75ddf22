#include "compiler/backends.h"

#include <algorithm>
#include <array>

#include "backends/cuda/cuda.h"
#include "backends/cuda/run/nvrtc.h"
#include "backends/onednn/onednn.h"
#include "backends/reference/reference.h"
#include "backends/tensorrt/options.h"
#include "backends/tensorrt/tensorrt.h"
#include "compiler/options/options.h"
#include "device/machine.h"

namespace offramp {
namespace {

constexpr std::array kNames = {tensorrt::kName, cuda::kName, onednn::kName, reference::kName};

int device_of(const Options& options) { return static_cast<int>(options.device); }

/// Which libraries must work for their back ends to count as available.
struct Needs {
  bool tensorrt = false;
  bool nvrtc = false;
};

void choose_gpu(const Options& options, Lineup& lineup) {
  if (!options.target.empty()) {
    lineup.capability = parse_target(options.target);
    lineup.gpu = fmt::format("sm{}", lineup.capability);
    return;
  }
  const Gpu* gpu = find_gpu(lineup.device);
  if (gpu == nullptr) throw Unavailable(why_no_gpu());
  lineup.capability = gpu->properties().capability;
  lineup.gpu = gpu->properties().name;
}

std::shared_ptr<const Backend> create_backend(std::string_view name, const Options& options,
                                              int capability, Needs needs) {
  if (name == onednn::kName) return onednn::backend();
  if (name == tensorrt::kName) {
    return tensorrt::backend(tensorrt::find_settings(options, capability, needs.tensorrt));
  }
  if (needs.nvrtc) cuda::describe_nvrtc();
  return cuda::backend(
      {capability, !options.reproducible, device_of(options), options.precision == "tf32"});
}

Lineup assemble(const Options& options, const std::vector<std::string>& named, Needs needs) {
  // The default is also for machines with no GPU, but any other index was asked for.
  if (options.device != 0) chosen_gpu(options.device);
  Lineup lineup = {.device = device_of(options)};
  for (const std::string& name : named) {
    if (name == reference::kName) continue;
    try {
      if (is_gpu_backend(name)) choose_gpu(options, lineup);
      lineup.backends.push_back(create_backend(name, options, lineup.capability, needs));
    } catch (const Unavailable& error) {
      lineup.unavailable.push_back({name, error.what()});
    }
  }
  lineup.backends.push_back(reference::backend());
  if (lineup.has_gpu_backend() && targets_this_machine(options))
    lineup.here = find_gpu(lineup.device);
  return lineup;
}

}  // namespace

bool Lineup::has_gpu_backend() const {
  const auto on_gpu = [](const auto& backend) { return backend->device() == Device::Gpu; };
  return std::ranges::any_of(backends, on_gpu);
}

Backends Lineup::gpu_pair() const {
  const auto first = std::ranges::adjacent_find(backends, [](const auto& one, const auto& other) {
    return one->device() == Device::Gpu && other->device() == Device::Gpu;
  });
  return first == backends.end() ? Backends() : Backends(first, first + 2);
}

void Lineup::drop(const Backend& backend, const std::string& reason) {
  unavailable.push_back({std::string(backend.name()), reason});
  if (yielding.rival.get() == &backend) yielding = {};
  std::erase_if(backends, [&](const auto& other) { return other.get() == &backend; });
}

Lineup choose_backends(const Options& options, Purpose purpose) {
  std::vector<std::string> names = options.backends;
  if (names.empty()) names.assign(kNames.begin(), kNames.end());
  const bool needs_libraries = options.target.empty() || purpose == Purpose::Build;
  return assemble(options, names, {needs_libraries, needs_libraries});
}

Lineup choose_backends_for_loading(const Options& options, const std::vector<std::string>& named,
                                   bool loads_engines) {
  validate_backend_names(named);
  return assemble(options, named, {.tensorrt = loads_engines});
}

bool is_gpu_backend(std::string_view name) {
  return name == tensorrt::kName || name == cuda::kName;
}

bool insists_on_first(const Options& options) {
  return options.require_full || !tensorrt::builder_settings_in(options).empty();
}

bool targets_this_machine(const Options& options) {
  if (options.target.empty()) return true;
  const Gpu* gpu = find_gpu(device_of(options));
  return gpu != nullptr && gpu->properties().capability == parse_target(options.target);
}

void validate_backend_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(kNames, name) == 0) {
      fail<OptionError>("there is no back end {}; they are {}", in_quotes(name),
                        fmt::join(kNames, ", "));
    }
    if (std::ranges::count(names, name) > 1)
      fail<OptionError>("the back end {} is named twice", name);
    if (name == reference::kName && name != names.back()) {
      fail<OptionError>("reference takes every node, so it must be the last back end");
    }
  }
}

}  // namespace offramp
