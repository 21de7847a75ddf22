#pragma once

#include <functional>
#include <memory>
#include <span>

#include "backends/kernel_sequence.h"

namespace offramp::precision {

/// Runs a graph on the host one node at a time, so that each result can be looked at. A value's
/// memory is reused once it has been read. Use it from one thread at a time.
class Interpreter {
 public:
  /// A node that has just run. The tensors are valid only while it is being looked at.
  struct Step {
    const Node& node;
    std::span<const Tensor> operands;
    std::span<const Tensor> results;
    const Bindings& sizes;
  };

  using Observer = std::function<void(const Step&)>;

  /// Each node goes to the first of `backends` that takes it on the host. `graph` must outlive it.
  Interpreter(const Graph& graph, Backends backends, Observer observer = nullptr);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// The outputs that a caller sees. Every call starts from the initial state.
  NamedTensors run(const NamedTensors& inputs);

 private:
  std::shared_ptr<Executable> compile_alone(const Node& node) const;
  Kernel make_kernel(const Node& node);

  const Graph& graph_;
  Backends backends_;
  Observer observer_;
  Slots scratch_;
  KernelSequence sequence_;
};

}  // namespace offramp::precision
