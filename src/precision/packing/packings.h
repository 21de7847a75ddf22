#pragma once

#include <map>

#include "precision/calibration.h"
#include "precision/evaluation.h"
#include "precision/layers.h"
#include "precision/packing/blocks.h"

// Decides how a precision for weights alone stores each of them.

namespace offramp::precision {

struct Packings {
  std::map<std::string, Packed> by_layer;
  std::map<const void*, Packed> tables;  ///< By the address of the floats.

  /// Whether rows are looked up after the `Dequantize`, which alone may read codes in TensorRT.
  bool dequantizes_tables = false;
};

/// Adds to `refusals` why each other layer stays in floats.
Packings make_packings(const Graph& graph, const Options& options, const Calibration& seen,
                       const Workbench& workbench, Refusals& refusals);

/// The constant matrix whose rows the node looks up, if it does. It may be cast first.
const Value* table_of(const Node& node);

}  // namespace offramp::precision
