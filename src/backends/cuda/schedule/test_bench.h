#pragma once

#include "backends/cuda/run/sized_variant.h"
#include "backends/cuda/schedule/spot_check.h"
#include "backends/cuda/schedule/tuner.h"
#include "device/slots.h"

namespace offramp::cuda {

/// Runs a task's variants by themselves, on seeded operands and the real weights.
class TestBench final : Site {
 public:
  TestBench(const LoadedSchedule& root, const Target& target);

  /// Whether its operands take only a modest share of the GPU's memory.
  bool has_room(const Task& task, const Bindings& at) const;

  /// Comes before the methods below. False if the task has nothing to do at those sizes.
  bool set_up(const Trial& trial, const Bindings& at);

  /// Microseconds. Nothing for a library that has no algorithm, or fails to run the one it named.
  std::optional<double> time(const Variant& variant, double estimate);

  /// Whether its result is that of the first variant that was timed.
  bool agrees(const Variant& variant);

 private:
  void* address(Operand operand) override;
  void* workspace(std::size_t bytes, std::size_t part) override;
  std::any& kept() override { return kept_; }

  Tensor tensor(Operand operand);
  SpotCheck::Site checked_site();
  double time(SizedVariant& sized, double estimate);

  Target target_;
  Bindings sizes_;
  std::shared_ptr<void> own_stream_;
  std::size_t room_;
  Slots memory_;
  Slots workspace_;
  std::any kept_;
  std::shared_ptr<void> counters_;

  /// Copying within it empties the L2 cache. There is none if a call's weights would stay there.
  std::optional<Tensor> ballast_;

  const Task* task_ = nullptr;
  const LoadedSchedule* owner_ = nullptr;
  std::vector<const Step*> steps_;  // Runs in a row take their weights from these in turn.
  std::size_t turn_ = 0;
  std::optional<SpotCheck> check_;
};

}  // namespace offramp::cuda
