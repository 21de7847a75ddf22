#pragma once

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/lines.h"

namespace offramp::cuda::routines {

/// Sorts lines stably, into the `Item`s of "sort.cuh".
class Sorter {
 public:
  struct Order {
    DType stored;
    DType compared = stored;
    bool descending = false;
    bool has_rows = false;
  };

  /// As in "sort.cuh".
  struct Source {
    const void* data = nullptr;
    Lines lines;
    std::int64_t width = 1;
  };

  Sorter(const Target& target, const Order& order);

  /// For kernels that read the items.
  KernelText text() const { return text_; }

  const Kernels& kernels() const { return kernels_.all(); }
  std::int64_t workspace_bytes(const Lines& lines, std::int64_t kept) const;

  /// Gives the first `kept` items of each line, somewhere in the workspace.
  const void* run(Call& call, const Source& source, std::int64_t kept, void* workspace) const;

 private:
  std::int64_t item_bytes_;
  KernelText text_;
  KernelSet kernels_;
};

}  // namespace offramp::cuda::routines
