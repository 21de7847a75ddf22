#pragma once

#include <string>
#include <vector>

#include "backends/tensorrt/driver.h"

namespace offramp::tensorrt {

/// Keeps TF32 off in TensorRT for RTX, which ignores the builder flag for that.
///
/// It obeys NVIDIA_TF32_OVERRIDE, and refuses to create a context unless that has the value it had
/// for the build. So the variable is set while an object of this class lives. It is not left set,
/// because cuBLAS and cuDNN read it too. Its kernels follow the value at the process's first
/// context.
class StrictFp32 {
 public:
  explicit StrictFp32(const Driver::Info& driver);
  StrictFp32(const StrictFp32&) = delete;
  StrictFp32& operator=(const StrictFp32&) = delete;
  ~StrictFp32();

  /// Notes whether another library has loaded TensorRT. Call it before a driver does.
  static void look_for_other_users();

  /// Notes that a context was made with no such object.
  static void note_other_user();

  /// Warns, once, if TensorRT may have read the variable before we could set it.
  static void warn_if_too_late();

  /// What a builder process needs in its environment.
  static std::vector<std::string> variables(const Driver::Info& driver);

 private:
  bool active_;
};

}  // namespace offramp::tensorrt
