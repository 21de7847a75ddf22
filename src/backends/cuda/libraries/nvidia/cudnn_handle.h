#pragma once

#include <cudnn.h>

#include <functional>
#include <mutex>

#include "device/gpu.h"

namespace offramp::cuda {

/// It holds a stream, so it serves one call at a time. None is ever destroyed: when a thread ends,
/// its handle goes to the next thread that needs one.
class CudnnHandle {
 public:
  static CudnnHandle& of_this_thread();

  /// The thread's own if it has one, and `other` if not.
  static CudnnHandle& of_this_thread_or(CudnnHandle& other);

  void use(Stream stream, const std::function<void(cudnnHandle_t)>& action);

 private:
  CudnnHandle();

  std::mutex mutex_;
  cudnnHandle_t raw_ = nullptr;
};

}  // namespace offramp::cuda
