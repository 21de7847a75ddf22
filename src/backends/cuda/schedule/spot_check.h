#pragma once

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// How far two right variants of a task may differ, relative to the largest result.
double tolerance_of(const Task& task, const Target& target);

/// Tells whether variants of doing one thing agree, on seeded operands. Copying whole results back
/// would take longer than timing the variants, so it looks at stretches of each.
class SpotCheck {
 public:
  using Run = std::function<void()>;

  /// The memory on `gpu` that a run reads and writes, and the stream on which it does.
  struct Site {
    std::vector<Tensor> operands;
    std::vector<Tensor> results;
    Gpu& gpu;
    Stream stream;
  };

  SpotCheck(Site site, double tolerance, const Run& trusted);

  bool agrees(const Run& run) const;

 private:
  std::vector<Tensor> results_of(const Run& run) const;
  void fill(const Tensor& tensor, const Tensor& pattern) const;
  Tensor stretches_of(const Tensor& tensor) const;

  Site site_;
  double tolerance_;
  std::vector<Tensor> expected_;
};

}  // namespace offramp::cuda
