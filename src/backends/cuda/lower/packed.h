#pragma once

#include <set>

#include "backends/cuda/lower/gates.h"

// Weights that stay packed in the GPU's memory. `Unpack` says how they lie there.

namespace offramp::cuda {

/// Whether a product reads its weights so.
Support check_packed(const Node& layer, const Target& target);

class PackedLayers {
 public:
  PackedLayers(const Graph& region, const Target& target, const Gates& gates);

  /// What stands for the second operand of a layer that reads packed weights. Null for other nodes.
  const Value* weights_of(Builder& b, const Node& layer, const Copies& copy_of) const;

  /// Restates a gather of the rows of such weights, or of their codes, so that it reads the layer's
  /// own copy. Null for any other node.
  const Value* expand_gather(Builder& b, const Node& node, const Copies& copy_of) const;

 private:
  const Target& target_;
  const Gates& gates_;
  std::set<const void*> tiled_codes_;  // Their memory on the host.
};

}  // namespace offramp::cuda
