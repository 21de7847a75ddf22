#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::onnx {

/// Imports a serialized ModelProto. External data is read from `folder`, and refused without one.
Graph import_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                   const ShapeRanges& shapes);

}  // namespace offramp::onnx
