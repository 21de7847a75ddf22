#include "backends/tensorrt/strict_fp32.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>

namespace offramp::tensorrt {
namespace {

constexpr const char* kVariable = "NVIDIA_TF32_OVERRIDE";

// Removing a variable can crash a thread that is reading the environment, as TensorRT's own do.
// So our entry stays there, and is switched off by spoiling the first letter of its name.
struct Override {
  std::string entry = std::string(kVariable) + "=0";
  std::mutex mutex;
  int holders = 0;
  std::atomic<bool> has_context = false;
  std::atomic<bool> may_be_late = false;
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
  if (state.users_value) {
    setenv(kVariable, "0", /*replace=*/1);
    return;
  }
  state.entry[0] = kVariable[0];
  if (std::getenv(kVariable) == nullptr) putenv(state.entry.data());
}

StrictFp32::~StrictFp32() {
  Override& state = the_override();
  const std::scoped_lock lock(state.mutex);
  if (!active_ || --state.holders > 0) return;
  if (state.users_value) {
    setenv(kVariable, state.users_value->c_str(), /*replace=*/1);
  } else {
    state.entry[0] = '_';
  }
}

void StrictFp32::note_context() const {
  if (active_) the_override().has_context = true;
}

void StrictFp32::look_for_other_users() {
  if (dlopen("libtensorrt_rtx.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr) note_other_user();
}

void StrictFp32::note_other_user() {
  if (!the_override().has_context) the_override().may_be_late = true;
}

bool StrictFp32::may_be_too_late() { return the_override().may_be_late; }

std::vector<std::string> StrictFp32::variables(const Driver::Info& driver) {
  if (!driver.is_rtx) return {};
  return {std::string(kVariable) + "=0"};
}

}  // namespace offramp::tensorrt
