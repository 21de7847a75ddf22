#pragma once

#include <unordered_set>

#include "backends/tensorrt/net.h"

// TensorRT for RTX 1.6 fuses some layers into kernels that give wrong values. A fence is a layer
// that changes nothing and that it does not fuse across. docs/tensorrt.md lists the faults.

namespace offramp::tensorrt {

struct Fences {
  std::unordered_set<const Node*> before;  ///< On the node's operands.
  std::unordered_set<const Node*> after;   ///< On its result.
};

Fences find_fences(const Graph& graph, bool is_body);

NetTensor fence(Net& net, const NetTensor& x);

/// Of the kernels that TensorRT for RTX compiles for a shape, it takes those of two depthwise
/// convolutions for one if only their windows differ. Its general kernels are right.
bool may_specialize(const Graph& region);

}  // namespace offramp::tensorrt
