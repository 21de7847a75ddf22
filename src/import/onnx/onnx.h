#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "import/onnx/convention.h"
#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::onnx {

struct Model;

/// A node of the model's own graph cannot be imported.
struct NodeError : Error {
  NodeError(const std::string& message, std::vector<std::string> outputs)
      : Error(message), outputs(std::move(outputs)) {}

  std::vector<std::string> outputs;  ///< The node's, since its own name need not be unique.
};

/// A model that another program has read.
struct ParsedModel {
  std::shared_ptr<const Model> model;
  std::size_t bytes = 0;  ///< About how large its file would be.
};

/// Imports a serialized ModelProto. External data is read from `folder`, and refused without one.
/// The axes `at_one` are fixed at 1. `convention` is given how the model is called.
Graph import_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                   const ShapeRanges& shapes, const passes::InputAxes& at_one = {},
                   Convention* convention = nullptr);
Graph import_model(const ParsedModel& parsed, const ShapeRanges& shapes,
                   const passes::InputAxes& at_one = {}, Convention* convention = nullptr);

/// Names every unknown operator at once, so that the user learns of them all in one try.
/// A function that nothing calls may hold anything.
void expect_known_operators(const Model& model);

}  // namespace offramp::onnx
