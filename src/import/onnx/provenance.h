#pragma once

#include <map>
#include <string>

#include "import/onnx/model.h"

namespace offramp::onnx {

/// Finds a node's module and source line in what PyTorch's exporters leave behind.
Source source_of(const std::string& name, const NodeDef& node,
                 std::map<std::string, std::string> metadata);

}  // namespace offramp::onnx
