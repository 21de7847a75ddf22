#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace offramp::tensorrt {

/// What a matrix product or a convolution is to the nodes around it, which its layers depend on.
struct ProductRole {
  /// It gives the scores of attention on 16-bit floats, which TensorRT runs as one kernel, and no
  /// choice among them comes next.
  bool lacks_choice = false;

  /// An operand comes from the inputs by way of no other product. Beyond one, infinities of both
  /// signs have met, and left NaN.
  bool meets_infinities = false;
};

using ProductRoles = std::unordered_map<const Node*, ProductRole>;

bool is_product(const Node& node);

ProductRoles find_product_roles(const Graph& graph);

}  // namespace offramp::tensorrt
