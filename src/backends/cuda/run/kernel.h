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

/// The texts of the files in `kernels/`, which a kernel's source may include, by name.
const std::map<std::string_view, std::string_view>& kernel_files();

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

  void clear() { cells_.clear(); }

  /// Valid until the next change.
  std::span<void*> pointers();

 private:
  std::vector<TensorMap> cells_;
  std::vector<void*> pointers_;
};

/// CUDA source with one entry point, and its machine code. Equal sources are one object.
class Kernel {
 public:
  static std::shared_ptr<Kernel> of(KernelImage image, int capability);

  /// One that was saved under `key`, with its machine code.
  static std::shared_ptr<Kernel> restored(const std::string& key, const KernelImage& image,
                                          int capability);

  Kernel(std::string key, KernelImage image, int capability)
      : key_(std::move(key)), image_(std::move(image)), capability_(capability) {}

  const std::string& name() const { return image_.name; }
  const std::string& source() const { return image_.source; }
  unsigned shared_bytes() const { return image_.shared_bytes; }

  /// Names the source, the files that it may include, and the GPU that it is compiled for.
  const std::string& key() const { return key_; }

  bool is_compiled();

  /// Compiles it if need be. Throws BuildError, or Unavailable if there is no NVRTC.
  Bytes binary();

  /// What the GPU's launcher knows it by.
  void* load(Gpu& gpu);

 private:
  std::string key_;
  KernelImage image_;
  int capability_;
  std::mutex mutex_;
  std::mutex loading_;
  std::map<const Gpu*, std::shared_ptr<void>> loaded_;
};

using Kernels = std::vector<std::shared_ptr<Kernel>>;

/// Compiles those that need it, on several threads.
void compile_all(const Kernels& kernels);

}  // namespace offramp::cuda
