#pragma once

#include <chrono>
#include <memory>

#include "backends/backend.h"
#include "backends/tensorrt/driver.h"

namespace offramp::tensorrt {

inline constexpr std::string_view kName = "tensorrt";

struct Settings {
  std::shared_ptr<Driver> driver;  ///< Null for a back end that only answers about nodes.
  int capability = 0;              ///< Of the GPU to build for.
  std::chrono::seconds build_limit{};
};

std::shared_ptr<const Backend> backend(Settings settings);

}  // namespace offramp::tensorrt
