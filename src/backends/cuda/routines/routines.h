#pragma once

#include "backends/backend.h"
#include "backends/cuda/routines/call.h"

// Operators that no formula of an element's position describes, such as sorting and scattering.
// Each has kernels written by hand, and is a step of its own.

namespace offramp::cuda {

bool has_routine(const Op& op);

/// `backend` is asked about the nodes of nested graphs.
Support routine_supports(const Node& node, const Backend& backend);

/// Whether running the node waits for the GPU, to learn a size or a condition.
bool routine_waits(const Node& node, const Target& target);

class Routine {
 public:
  Routine(Op op, const Types& inputs, const Types& outputs, bool waits, const Target& target);

  const Node& node() const { return graph_.nodes().front(); }
  bool waits() const { return waits_; }
  const Kernels& kernels() const { return method_.kernels; }

  void run(const RoutineCall& command, Site& site) const;

 private:
  Graph graph_;  // Its node, without any bodies.
  bool waits_;
  routines::Method method_;
};

}  // namespace offramp::cuda
