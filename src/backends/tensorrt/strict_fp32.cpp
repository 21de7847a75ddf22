#include "backends/tensorrt/strict_fp32.h"

#include <cstdlib>
#include <mutex>
#include <optional>

namespace offramp::tensorrt {
namespace {

constexpr const char* kVariable = "NVIDIA_TF32_OVERRIDE";

struct Override {
  std::mutex mutex;
  int holders = 0;
  std::optional<std::string> users_value;
};

Override& the_override() {
  static Override& state = *new Override;
  return state;
}

}  // namespace

StrictFp32::StrictFp32(const Driver::Info& driver) : active_(driver.is_rtx) {
  Override& state = the_override();
  const std::scoped_lock lock(state.mutex);
  if (!active_ || state.holders++ > 0) return;
  const char* value = std::getenv(kVariable);
  state.users_value = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
  setenv(kVariable, "0", /*replace=*/1);
}

StrictFp32::~StrictFp32() {
  Override& state = the_override();
  const std::scoped_lock lock(state.mutex);
  if (!active_ || --state.holders > 0) return;
  if (state.users_value) {
    setenv(kVariable, state.users_value->c_str(), /*replace=*/1);
  } else {
    unsetenv(kVariable);
  }
}

std::vector<std::string> StrictFp32::variables(const Driver::Info& driver) {
  if (!driver.is_rtx) return {};
  return {std::string(kVariable) + "=0"};
}

std::string StrictFp32::explain(const std::string& refusal) {
  if (refusal.find("TF32") == std::string::npos) return refusal;
  return refusal + " (another library used TensorRT first in this process, with TF32 on; start " +
         "the process with " + kVariable + "=0)";
}

}  // namespace offramp::tensorrt
