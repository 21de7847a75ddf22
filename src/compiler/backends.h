#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/functions/functions.h"
#include "offramp/options.h"
#include "offramp/report.h"

namespace offramp {

/// The back ends that a compilation may use, by priority, and why others are missing.
struct Lineup {
  Backends backends;
  std::vector<Report::Unavailable> unavailable;
  std::string gpu;  ///< The name of the GPU that is compiled for.

  /// What runs the opaque nodes, besides the kernels that are registered.
  functions::Functions functions = {};

  /// Gives the inputs on which the model was traced, on the host. It may be null.
  std::function<NamedTensors()> example = nullptr;

  Gpu* here = nullptr;  ///< The GPU that is compiled for, if it is in this machine.
  int device = 0;       ///< The index of the GPU to run on.

  bool has_gpu_backend() const;

  /// Takes a back end out that has turned out not to work here.
  void drop(const Backend& backend, const std::string& reason);
};

enum class Purpose {
  Explain,  ///< Only to place nodes, which needs nothing installed when there is a target.
  Build,
};

Lineup choose_backends(const Options& options, Purpose purpose);

bool is_gpu_backend(std::string_view name);

/// Whether what is built with these options is built for the GPU that is here, if for any.
bool targets_this_machine(const Options& options);

/// Throws OptionError.
void validate_backend_names(const std::vector<std::string>& names);

}  // namespace offramp
