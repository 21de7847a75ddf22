#include "compiler/backends.h"

#include <algorithm>
#include <array>

#include "backends/cuda/codegen/nvrtc.h"
#include "backends/cuda/cuda.h"
#include "backends/onednn/onednn.h"
#include "backends/reference/reference.h"
#include "backends/tensorrt/tensorrt.h"
#include "compiler/options/options.h"
#include "compiler/tensorrt_settings.h"
#include "device/machine.h"

namespace offramp {
namespace {

constexpr std::array kNames = {tensorrt::kName, cuda::kName, onednn::kName, reference::kName};

int device_of(const Options& options) { return static_cast<int>(options.device); }

/// The capability of the GPU that is compiled for.
int choose_gpu(const Options& options, std::string& name) {
  if (!options.target.empty()) {
    name = fmt::format("sm{}", parse_target(options.target));
    return parse_target(options.target);
  }
  const Gpu* gpu = find_gpu(device_of(options));
  if (gpu == nullptr) throw Unavailable(why_no_gpu());
  name = gpu->properties().name;
  return gpu->properties().capability;
}

bool needs_libraries(const Options& options, Purpose purpose) {
  return options.target.empty() || purpose == Purpose::Build;
}

std::shared_ptr<const Backend> cuda_backend(const Options& options, Purpose purpose,
                                            std::string& gpu_name) {
  const cuda::Settings settings = {choose_gpu(options, gpu_name), !options.reproducible,
                                   device_of(options), options.precision == "tf32"};
  if (needs_libraries(options, purpose)) cuda::describe_nvrtc();
  return cuda::backend(settings);
}

std::shared_ptr<const Backend> tensorrt_backend(const Options& options, Purpose purpose,
                                                std::string& gpu_name) {
  const int capability = choose_gpu(options, gpu_name);
  return tensorrt::backend(
      tensorrt_settings(options, capability, needs_libraries(options, purpose)));
}

}  // namespace

bool Lineup::has_gpu_backend() const {
  const auto on_gpu = [](const auto& backend) { return backend->device() == Device::Gpu; };
  return std::ranges::any_of(backends, on_gpu);
}

void Lineup::drop(const Backend& backend, const std::string& reason) {
  unavailable.push_back({std::string(backend.name()), reason});
  std::erase_if(backends, [&](const auto& other) { return other.get() == &backend; });
}

Lineup choose_backends(const Options& options, Purpose purpose) {
  std::vector<std::string> names = options.backends;
  if (names.empty()) names.assign(kNames.begin(), kNames.end());
  // The default is also for machines with no GPU, but any other index was asked for.
  if (options.device != 0) chosen_gpu(options.device);
  Lineup lineup = {.device = device_of(options)};
  for (const std::string& name : names) {
    try {
      if (name == tensorrt::kName) {
        lineup.backends.push_back(tensorrt_backend(options, purpose, lineup.gpu));
      } else if (name == cuda::kName) {
        lineup.backends.push_back(cuda_backend(options, purpose, lineup.gpu));
      } else if (name == onednn::kName) {
        lineup.backends.push_back(onednn::backend());
      }
    } catch (const Unavailable& error) {
      lineup.unavailable.push_back({name, error.what()});
    }
  }
  lineup.backends.push_back(reference::backend());
  if (lineup.has_gpu_backend() && targets_this_machine(options))
    lineup.here = find_gpu(lineup.device);
  return lineup;
}

bool is_gpu_backend(std::string_view name) {
  return name == tensorrt::kName || name == cuda::kName;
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
