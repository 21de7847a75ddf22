#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "import/onnx/model.h"

namespace offramp::provider {

/// A graph of which ONNX Runtime offers the nodes, in the importer's terms.
struct Offer {
  onnx::Opsets opsets;
  std::vector<onnx::NodeDef> nodes;  ///< In an order in which they can run.
  std::set<std::string> outputs;

  /// Of the values that are tensors, and have an element type that Offramp has.
  std::map<std::string, DeclaredInput> types;

  /// Views, which last only as long as the offer is open.
  std::map<std::string, Tensor> weights;

  /// The nodes that are left to other providers, by position. Those that one has taken already have
  /// no reason.
  std::map<std::size_t, std::string> refusals;
};

}  // namespace offramp::provider
