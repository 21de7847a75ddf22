#pragma once

#include "device/machine.h"
#include "support/error.h"
#include "support/library.h"

// NVIDIA's driver is loaded at run time, and its few entry points are declared where they are
// used, so that building needs no CUDA toolkit.

namespace offramp {

inline const Library& driver_library() {
  static const Library library("libcuda.so.1");
  return library;
}

/// One function of the driver.
template <class... Args>
class Entry {
 public:
  explicit Entry(const char* name) : name_(name) { driver_library().find(function_, name); }

  /// For destructors, which have nobody to tell.
  int unchecked(Args... args) const { return function_(args...); }

  void operator()(Args... args) const {
    const int status = function_(args...);
    if (status == 0) return;
    if (status == kOutOfMemory) fail<OutOfMemory>("out of GPU memory in {}", name_);
    const char* message = "unknown error";
    Entry<int, const char**>("cuGetErrorString").unchecked(status, &message);
    fail("{} failed: {} (CUDA error {})", name_, message ? message : "unknown error", status);
  }

 private:
  static constexpr int kOutOfMemory = 2;

  const char* name_;
  int (*function_)(Args...) = nullptr;
};

}  // namespace offramp
