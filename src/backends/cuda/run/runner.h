#pragma once

#include <any>

#include "backends/cuda/schedule/schedule.h"

namespace offramp::cuda {

/// A schedule's constants on the GPU.
using Constants = std::unordered_map<const Value*, Tensor>;

/// One run of some of a schedule's steps.
class ScheduledCall final : public Call {
 public:
  ScheduledCall(const Schedule& schedule, const Constants& constants, Frame& frame, Gpu& gpu)
      : schedule_(schedule), constants_(constants), frame_(frame), gpu_(gpu) {}

  /// Does nothing if there is nothing to write.
  void run(const Task& task, std::size_t way, std::any& kept);

  /// The GPU's milliseconds for one of several runs in a row, as in a captured graph.
  double time(const Task& task, std::size_t way);

  Tensor tensor(const Value* value) override;
  void* workspace(std::size_t bytes) override;
  std::any& kept() override { return *kept_; }
  Bindings& sizes() override { return frame_.sizes; }
  Gpu& gpu() override { return gpu_; }
  Stream stream() override { return frame_.stream; }

 private:
  Tensor memory_of(const Value* home);

  const Schedule& schedule_;
  const Constants& constants_;
  Frame& frame_;
  Gpu& gpu_;
  std::any* kept_ = nullptr;
};

/// Uploads the constants and runs the setup. Those that only the setup read are then let go.
Constants prepare_constants(const Schedule& schedule, Gpu& gpu);

std::unique_ptr<Runner> create_runner(const Schedule& schedule, const Constants& constants,
                                      Gpu& gpu);

}  // namespace offramp::cuda
