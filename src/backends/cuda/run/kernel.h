#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "device/launcher.h"

namespace offramp::cuda {

/// The text of a file in `kernels/`, such as "prelude.cuh".
std::string_view kernel_file(std::string_view name);

/// The parameters of one launch.
class Arguments {
 public:
  Arguments() = default;

  template <class... T>
  explicit Arguments(const T&... values) {
    (add(values), ...);
  }

  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && sizeof value <= sizeof(TensorMap));
    std::memcpy(&cells_.emplace_back(), static_cast<const void*>(&value), sizeof value);
  }

  std::vector<void*> pointers();

 private:
  std::vector<TensorMap> cells_;
};

/// CUDA source with one entry point. It is compiled, and loaded on each GPU, when first needed.
class Kernel {
 public:
  /// Equal sources give one object. "prelude.cuh" is put before the source.
  static std::shared_ptr<Kernel> of(KernelImage image, int capability);

  Kernel(KernelImage image, int capability);

  const std::string& name() const { return image_.name; }
  const std::string& source() const { return image_.source; }

  /// Names the source and the GPU that it is compiled for.
  const std::string& key() const { return key_; }

  /// Throws BuildError, or Unavailable if there is no NVRTC.
  Bytes binary();

  /// Spares compiling it.
  void restore(Bytes binary);

  /// What the GPU's launcher knows it by.
  void* load(Gpu& gpu);

  /// Does nothing if the grid is empty.
  void launch(Gpu& gpu, const Grid& grid, Arguments arguments, Stream stream);

 private:
  KernelImage image_;
  int capability_;
  std::string key_;
  std::mutex mutex_;
  std::mutex loading_;
  std::map<const Gpu*, std::shared_ptr<void>> loaded_;
};

using Kernels = std::vector<std::shared_ptr<Kernel>>;

/// Compiles those that need it, on several threads.
void compile_all(const Kernels& kernels);

}  // namespace offramp::cuda
