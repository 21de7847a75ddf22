#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/backend.h"

namespace offramp {

/// Runs one node. Many threads may call it at once.
using Kernel = std::function<void(Frame&)>;

/// A region that runs node by node, its inner values in planned scratch slots.
class KernelSequence final : public Executable {
 public:
  KernelSequence(std::shared_ptr<const Graph> graph,
                 const std::function<Kernel(const Node&)>& make_kernel);

  /// Adds each node's time, by the host's clock, to `times` unless that is null.
  void run(Frame& frame, std::vector<LayerTime>* times = nullptr) const;

  /// Runs with memory of its own, and returns fresh outputs.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Bindings sizes) const;

  std::unique_ptr<Runner> create_runner() override;

 private:
  /// Where a node writes a result: straight to an output of the region, or else to a slot.
  struct Result {
    std::size_t value = 0;
    std::optional<std::size_t> output = std::nullopt;
    std::size_t slot = 0;
  };

  struct Step {
    const Node* node = nullptr;
    Kernel kernel;
    std::vector<std::size_t> inputs = {};
    std::vector<Result> results = {};
    bool defines_sizes = false;
  };

  void run_step(const Step& step, std::vector<Tensor>& values, Frame& frame) const;

  std::shared_ptr<const Graph> graph_;
  std::vector<Tensor> initial_values_;  // The graph's inputs come first; constants are filled in.
  std::vector<Step> steps_;
  std::vector<std::pair<std::size_t, std::size_t>> copied_outputs_;  // Output, value.
};

}  // namespace offramp
