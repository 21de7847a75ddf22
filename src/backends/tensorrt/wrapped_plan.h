#pragma once

#include <mutex>

#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

/// Whether Offramp built it.
bool is_our_plan(const Bytes& plan);

/// A plan that was built elsewhere, as a region. All that is known of it is what TensorRT says of
/// its inputs and outputs, and nothing can build it again.
class WrappedPlan final : public Executable {
 public:
  /// Loads it, and fails if it cannot run here.
  WrappedPlan(Bytes plan, const Bytes& kernel_cache, Settings settings, Gpu& gpu);

  /// One opaque node. Inputs have the ranges of the plan's first profile.
  const std::shared_ptr<const Graph>& graph() const { return graph_; }

  /// Whether the shapes of its outputs are known beforehand, and a CUDA graph may hold it.
  bool is_capturable() const;

  const Settings& settings() const { return settings_; }

  std::unique_ptr<Execution> create_execution();
  std::unique_ptr<Runner> create_runner() override;

  /// A header, the plan and its kernel cache.
  std::vector<Bytes> save() const override;

  std::size_t engine_bytes() const override { return plan_.size(); }

 private:
  void load(const Bytes& kernel_cache);

  Bytes plan_;
  Settings settings_;
  Gpu& gpu_;
  bool is_strict_;  // Whether it was built under `StrictFp32`.
  std::shared_ptr<const Graph> graph_;
  std::unique_ptr<Engine> engine_;

  std::mutex mutex_;
  std::unique_ptr<Execution> spare_;
};

}  // namespace offramp::tensorrt
