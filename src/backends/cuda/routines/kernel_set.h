#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>

#include "backends/cuda/codegen/expr.h"
#include "backends/cuda/kernels/routine_constants.h"
#include "backends/cuda/routines/call.h"

namespace offramp::cuda::routines {

using PerAxis = std::array<std::int64_t, kMaxAxes>;

/// The text that a routine's kernels are compiled from: definitions, and then files that use them.
class KernelText {
 public:
  KernelText& type(std::string_view name, std::string_view type);
  KernelText& type(std::string_view name, CType type) { return this->type(name, to_text(type)); }
  KernelText& element(DType dtype);
  KernelText& constant(std::string_view name, std::int64_t value);
  KernelText& file(std::string_view name);

  /// With the KERNEL of that name for its entry point.
  KernelImage image(std::string_view entry) const;

 private:
  std::string text_;
};

/// Some of the kernels of one text, by name.
class KernelSet {
 public:
  KernelSet(const KernelText& text, std::initializer_list<std::string_view> entries,
            const Target& target);

  const Kernels& all() const { return kernels_; }

  /// Every integer is passed as an int64.
  template <class... T>
  void launch(Call& call, std::string_view entry, const Grid& grid, const T&... values) const {
    call.launch(find(entry), grid, Arguments(widened(values)...));
  }

 private:
  template <class T>
  static std::conditional_t<std::integral<T>, std::int64_t, T> widened(const T& value) {
    return value;
  }

  Kernel& find(std::string_view entry) const;

  Kernels kernels_;
};

Kernels joined(std::initializer_list<Kernels> lists);

/// A kernel that copies between any two addresses.
class Copier {
 public:
  explicit Copier(const Target& target);

  const Kernels& kernels() const { return kernels_.all(); }
  void run(Call& call, const Tensor& from, void* to) const;

 private:
  KernelSet kernels_;
};

Grid grid_of_blocks(std::int64_t blocks, std::int64_t threads = kThreads);

/// For a kernel that goes through `count` things with FOR_EACH.
Grid grid_for_each(std::int64_t count);

/// The first kMaxAxes.
PerAxis per_axis(const Dims& values);

/// Divides the step's workspace into parts of so many bytes.
template <std::integral... Bytes>
std::array<void*, sizeof...(Bytes)> workspaces(Call& call, Bytes... bytes) {
  const auto padded = [](std::int64_t size) {
    return divided_up(size, Gpu::kAlignment) * Gpu::kAlignment;
  };
  auto* next = static_cast<std::byte*>(call.workspace((padded(bytes) + ...)));
  return {std::exchange(next, next + padded(bytes))...};
}

/// A copy on the host. It waits for the GPU.
Tensor download(Call& call, const Tensor& tensor);

}  // namespace offramp::cuda::routines
