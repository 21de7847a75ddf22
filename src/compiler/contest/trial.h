#pragma once

#include <memory>

#include "runtime/executor.h"

namespace offramp {

/// Calls a plan again and again on the same inputs, as a server would: on a stream, with tensors
/// that stay on the GPU, and bound unless the data decides their shapes.
class Trial {
 public:
  /// The first call runs directly and the second captures. Scratch memory that grew costs one more.
  static constexpr int kWarmUpCalls = 3;

  /// Everything is on the host if `settings` name no GPU.
  Trial(const std::shared_ptr<const Plan>& plan, NamedTensors inputs, Executor::Settings settings);

  /// Later calls take these inputs, which have these sizes. It makes no call itself.
  void switch_to(NamedTensors inputs, const Bindings& sizes);

  /// Calls it until the CUDA graphs are captured, and returns the mean milliseconds of those calls.
  double warm_up() { return time(kWarmUpCalls); }

  /// Calls it once more, from the initial state.
  void start_over();

  /// The mean milliseconds of that many calls in a row, by the GPU's clock if there is one.
  double time(int calls = 1);

  /// The first `limit` elements of each of the latest outputs, on the host.
  NamedTensors outputs(std::int64_t limit) const;

  std::vector<std::vector<LayerTime>> profile() { return executor_.profile(inputs_); }

 private:
  void call();
  void take(NamedTensors inputs);
  Tensor downloaded(const Tensor& tensor) const;

  std::shared_ptr<const Graph> graph_;
  Gpu* gpu_;
  std::shared_ptr<void> stream_;
  NamedTensors inputs_;
  NamedTensors outputs_;
  Executor executor_;
  bool is_bound_ = false;
};

}  // namespace offramp
