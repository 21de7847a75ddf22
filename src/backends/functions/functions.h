#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "backends/backend.h"
#include "offramp/operators.h"

// The back ends for opaque nodes, which call functions that were given at run time.

namespace offramp::functions {

inline constexpr std::string_view kCustom = "custom";
inline constexpr std::string_view kPyTorch = "pytorch";

/// One run of one node.
struct Invocation {
  std::vector<Tensor> inputs;
  Attributes attributes;
  Stream stream = nullptr;
  std::size_t output_count = 0;

  /// Where to write a result. Its shape must be given if that depends on the data.
  std::function<Tensor(std::size_t, const std::optional<Dims>&)> output;
};

struct Function {
  std::string_view backend;
  Device device = Device::Host;
  std::string reason;  ///< Why its nodes are not on another back end.
  std::function<void(const Invocation&)> body;
};

/// By the name that opaque nodes call them. Shared, since copying a body may take Python's lock.
using Functions = std::map<std::string, std::shared_ptr<const Function>>;

/// One for each back end and device that `functions` name.
Backends backends(const Functions& functions, int gpu = 0);

}  // namespace offramp::functions
