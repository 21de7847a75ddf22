#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "backends/backend.h"
#include "backends/profile.h"
#include "backends/tensorrt/driver.h"
#include "support/store.h"

namespace offramp::tensorrt {

inline constexpr std::string_view kName = "tensorrt";

/// Which GPUs run a plan, besides the one that it was built for.
enum class Portability { SameModel, SameCapability, AmpereAndLater };

struct Settings {
  std::shared_ptr<Driver> driver;  ///< Null for a back end that only answers about nodes.
  int capability = 0;              ///< Of the GPU to build for.
  std::chrono::seconds build_limit{};
  int device = 0;

  BuilderSettings builder = {};
  RuntimeSettings runtime = {};
  std::vector<std::string> plugins = {};
  Portability portability = Portability::SameCapability;
  bool is_capturable = true;  ///< Whether a CUDA graph may hold its engines.

  /// The option for which engines need another runtime than TensorRT's usual one, if there is one.
  std::string only_for_export = {};

  std::optional<Store> store = std::nullopt;
  bool is_refittable = false;  ///< Its plans then lack the weights, which come from the graph.
  bool allows_tf32 = false;
  bool builds_in_process = false;  ///< For a GPU that no child process could share.
};

std::shared_ptr<const Backend> backend(Settings settings);

}  // namespace offramp::tensorrt
