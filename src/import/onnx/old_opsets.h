#pragma once

#include "import/onnx/items.h"
#include "import/onnx/model.h"
#include "ops/builder.h"

namespace offramp::onnx {

/// The importers know ONNX's operators as they have been since this opset.
inline constexpr std::int64_t kFirstModernOpset = 7;

/// Restates a node of an older `opset`, and its operands, in that one.
void modernize(Builder& b, std::int64_t opset, NodeDef& node, Items& inputs);

}  // namespace offramp::onnx
