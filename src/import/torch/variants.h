#pragma once

#include <set>
#include <string>
#include <vector>

#include "import/torch/program.h"
#include "import/torch/size_table.h"

// What the schemas say of aliasing and mutation, which an archive leaves out.

namespace offramp::torch {

/// A node as a functional operator, and where its results are written.
struct Variant {
  std::string name;
  std::string overload;
  bool is_in_place = false;   ///< The result replaces the first argument.
  std::size_t out_count = 0;  ///< The results replace that many of the last arguments.
};

Variant variant_of(const NodeDef& node);

/// The operators that give views whatever the strides.
const std::set<std::string>& view_operators();

/// For tensors of one shape: whether they have one device, and in the example the same strides.
bool have_same_layout(const TensorDef& one, const TensorDef& other, const SizeTable& table);

/// Whether PyTorch shares memory between the node's results and its arguments, as long as it has
/// only to move their elements. For `reshape` and `contiguous`, say, that depends on the strides.
bool makes_views(const Variant& variant, const NodeDef& node, const GraphDef& graph,
                 const SizeTable& sizes);

}  // namespace offramp::torch
