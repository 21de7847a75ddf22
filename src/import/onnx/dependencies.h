#pragma once

#include "import/onnx/model.h"

namespace offramp::onnx {

/// The names that a graph reads and does not define.
std::set<std::string> captures_of(const GraphDef& graph);

/// The file's own order if that is valid, as it should be, and else the nearest that is.
std::vector<NodeDef> in_running_order(std::vector<NodeDef> nodes);

}  // namespace offramp::onnx
