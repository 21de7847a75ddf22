#pragma once

#include "backends/cuda/run/site.h"

namespace offramp::cuda::routines {

/// What a routine sees of one run.
class Call {
 public:
  Call(const RoutineCall& command, Site& site) : command_(command), site_(site) {}

  /// An operand or a result of its node. Ask for a result only once its sizes are bound.
  void* address(const Value* value) {
    // The node's graph holds nothing else, and numbers them in that order.
    return site_.address(command_.operands.at(value->number));
  }

  Tensor tensor(const Value* value) {
    return {value->dtype(), evaluate(value->shape(), sizes()), address(value), Device::Gpu};
  }

  void* workspace(std::size_t bytes) { return site_.workspace(bytes, 0); }
  Bindings& sizes() { return site_.sizes; }
  Gpu& gpu() { return site_.gpu; }
  Stream stream() { return site_.stream; }
  Site& site() { return site_; }
  const RoutineCall& command() const { return command_; }

  void launch(Kernel& kernel, const Grid& grid, Arguments arguments) {
    site_.launch(kernel.load(gpu()), grid, arguments);
  }

 private:
  const RoutineCall& command_;
  Site& site_;
};

/// A routine's kernels, and the host's code that launches them. Many threads may use it at once.
struct Method {
  Kernels kernels;
  std::function<void(Call&)> run;
};

}  // namespace offramp::cuda::routines
