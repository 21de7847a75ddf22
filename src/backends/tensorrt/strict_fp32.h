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

  /// Notes that a context was made while this object lived, which settles the matter for good.
  void note_context() const;

  /// Notes whether another library could have made a context by now. Call it before a driver loads
  /// TensorRT.
  static void look_for_other_users();

  /// Notes that a context was, or may be, made with no such object.
  static void note_other_user();

  /// Whether TensorRT may have read the variable before we could set it.
  static bool may_be_too_late();

  /// What a builder process needs in its environment.
  static std::vector<std::string> variables(const Driver::Info& driver);

 private:
  bool active_;
};

}  // namespace offramp::tensorrt
