#pragma once

#include "import/onnx/convention.h"
#include "import/onnx/items.h"
#include "import/onnx/model.h"

namespace offramp::onnx {

/// Lays a model's inputs and outputs out in the tensors that a graph takes and gives.
class Ports {
 public:
  /// The axes `at_one`, of the graph's inputs, are fixed at 1.
  Ports(const Model& model, const ShapeRanges& shapes, const passes::InputAxes& at_one);

  /// Returns the model's inputs.
  Items add_inputs(Graph& graph);

  /// Those at the positions `of_any_rank` are sequences that stand for their one tensor.
  void add_outputs(Graph& graph, const Items& outputs, const std::set<std::size_t>& of_any_rank);

  Convention convention() const;

 private:
  struct Input {
    Argument argument;
    std::optional<ShapeRange> range =
        std::nullopt;  // Of a sequence's tensors, if they have a rank.
  };

  const Model& model_;
  ShapeRanges shapes_;
  std::vector<DeclaredInput> tensors_;
  std::vector<Input> inputs_;
  Convention convention_;
};

/// Makes the initializers that are `named` the model's last inputs, and returns their values.
NamedTensors turn_into_inputs(Model& model, const std::vector<std::string>& named);

}  // namespace offramp::onnx
