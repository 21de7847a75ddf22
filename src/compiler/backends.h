#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/functions/functions.h"
#include "backends/profile.h"
#include "offramp/options.h"
#include "offramp/report.h"
#include "partition/yielding.h"

namespace offramp {

/// Stands for calls that Offramp itself makes. Their data has no faults, so nothing looks for any.
struct OwnCalls {
  std::vector<Profile> profiles;  ///< What to tune for. A call need not fit one.
};

/// The back ends that a compilation may use, by priority, and why others are missing.
struct Lineup {
  Backends backends;
  std::vector<Report::Unavailable> unavailable;
  std::string gpu;  ///< The name of the GPU that is compiled for.

  /// What runs the opaque nodes, besides the kernels that are registered.
  functions::Functions functions = {};

  /// Gives the inputs on which the model was traced, on the host. It may be null.
  std::function<NamedTensors()> example = nullptr;

  std::optional<OwnCalls> own_calls = std::nullopt;

  Gpu* here = nullptr;  ///< The GPU that is compiled for, if it is in this machine.
  int device = 0;       ///< The index of the GPU to run on.

  int capability = 0;  ///< Of the GPU that is compiled for.
  Yielding yielding = {};

  /// Set if it can only repeat a saved placement, since nothing else was looked for. It gives the
  /// line-up that can place and build anew, and changes the options that cannot hold here.
  std::function<Lineup(Options&)> complete = nullptr;

  bool has_gpu_backend() const;

  /// The two back ends on the GPU, if they are next to each other, or else none.
  Backends gpu_pair() const;

  /// Takes a back end out that has turned out not to work here.
  void drop(const Backend& backend, const std::string& reason);
};

enum class Purpose {
  Explain,  ///< Only to place nodes, which needs nothing installed when there is a target.
  Build,
};

Lineup choose_backends(const Options& options, Purpose purpose);

/// Of those `named`. TensorRT is started only if `loads_engines`, and NVRTC is not.
Lineup choose_backends_for_loading(const Options& options, const std::vector<std::string>& named,
                                   bool loads_engines);

bool is_gpu_backend(std::string_view name);

/// Whether the options ask for the first back end, so that no other may take its nodes unasked.
bool insists_on_first(const Options& options);

/// Whether what is built with these options is built for the GPU that is here, if for any.
bool targets_this_machine(const Options& options);

/// Throws OptionError.
void validate_backend_names(const std::vector<std::string>& names);

}  // namespace offramp
