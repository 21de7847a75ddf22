#pragma once

#include <string>
#include <vector>

#include "backends/tensorrt/driver.h"

namespace offramp::tensorrt {

/// Keeps TF32 off in TensorRT for RTX, which ignores the builder flag for that.
///
/// It obeys NVIDIA_TF32_OVERRIDE, and refuses to create a context unless that has the value it had
/// for the build. So the variable is set while an object of this class lives. It is not left set,
/// because cuBLAS and cuDNN read it too.
class StrictFp32 {
 public:
  explicit StrictFp32(const Driver::Info& driver);
  StrictFp32(const StrictFp32&) = delete;
  StrictFp32& operator=(const StrictFp32&) = delete;
  ~StrictFp32();

  /// What a builder process needs in its environment.
  static std::vector<std::string> variables(const Driver::Info& driver);

  /// `refusal`, with the likely cause if it is about TF32.
  static std::string explain(const std::string& refusal);

 private:
  bool active_;
};

}  // namespace offramp::tensorrt
