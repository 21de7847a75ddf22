#pragma once

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/lines.h"
#include "ops/reduction.h"

namespace offramp::cuda::routines {

/// Running sums or products of lines.
class Accumulator {
 public:
  /// The operator's axis is not used.
  Accumulator(const Target& target, DType dtype, const ops::Cumulative& op = {});

  const Kernels& kernels() const { return kernels_.all(); }
  std::int64_t workspace_bytes(const Lines& lines) const;

  /// `out` may be `x`.
  void run(Call& call, const Lines& lines, const void* x, void* out, void* workspace) const;

 private:
  struct Division;
  Division divide(const Lines& lines) const;

  ops::Cumulative op_;
  bool keeps_order_;  // A part of a product can overflow where no running product does.
  std::int64_t busy_threads_;
  KernelSet kernels_;
};

}  // namespace offramp::cuda::routines
