#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/reflect.h"

namespace offramp::tensorrt {

/// One value in TensorRT's builder configuration, which a driver writes and then reads back.
struct BuilderSetting {
  std::string option;  ///< What the user wrote, such as "workspace_limit=1024".

  /// As NVIDIA's Python package has it: "BuilderFlag.DEBUG", "MemoryPoolType.WORKSPACE", or a
  /// property of the configuration.
  std::string name;

  std::int64_t value = 0;
  OFFRAMP_FIELDS(option, name, value);
};

using BuilderSettings = std::vector<BuilderSetting>;

/// The options behind the settings, as a list in words.
std::string options_behind(const BuilderSettings& settings);

/// TensorRT ignores a setting that it lacks, so this throws Unavailable unless `held`, which the
/// configuration gave back, are the settings' values.
void expect_held(const BuilderSettings& settings, std::span<const std::int64_t> held);

}  // namespace offramp::tensorrt
