#pragma once

#include <cstdint>
#include <functional>

#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

/// A context of TensorRT for RTX keeps some host memory for every change of shape, until it is
/// destroyed. This has it replaced, as often as costs little beside the changes themselves.
class Renewal {
 public:
  static constexpr std::int64_t kMinChanges = 64;

  /// Counts a change. If a new context is due, it waits for `stream` and calls `replace`.
  void before_new_shapes(const Settings& settings, Stream stream,
                         const std::function<void()>& replace);

 private:
  std::int64_t changes_left_ = kMinChanges;
};

}  // namespace offramp::tensorrt
