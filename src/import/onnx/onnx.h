#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "ir/graph.h"
#include "offramp/options.h"
#include "passes/unit_extents.h"

namespace offramp::onnx {

/// Imports a serialized ModelProto. External data is read from `folder`, and refused without one.
/// The axes `at_one` are fixed at 1. `stretchable` is given those of `find_stretchable_axes`.
Graph import_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                   const ShapeRanges& shapes, const passes::InputAxes& at_one = {},
                   std::vector<passes::InputAxes>* stretchable = nullptr);

}  // namespace offramp::onnx
