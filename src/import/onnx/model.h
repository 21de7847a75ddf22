#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "import/inputs.h"

// An ONNX model as plain data, so that protobuf's headers stay in one file.

namespace offramp::onnx {

struct GraphDef;

/// An attribute of a kind that nothing here reads, such as a tensor of strings.
struct Unreadable {
  std::string why;
};

using Attribute =
    std::variant<Unreadable, std::int64_t, double, std::string, Tensor, std::vector<std::int64_t>,
                 std::vector<double>, std::vector<std::string>, std::shared_ptr<const GraphDef>>;

struct NodeDef {
  std::string domain;  ///< Empty for ONNX's own.
  std::string op;
  Source source;
  std::vector<std::string> inputs;  ///< An empty name is an operand left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
};

struct GraphDef {
  std::vector<DeclaredInput> inputs;  ///< Without those that have initializers.
  std::vector<std::string> outputs;
  NamedTensors initializers;
  std::vector<NodeDef> nodes;
};

struct Model {
  std::map<std::string, std::int64_t> opsets;  ///< By domain.
  GraphDef graph;
};

Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder);

/// The element type with that number in TensorProto.DataType.
DType to_dtype(std::int64_t code);

}  // namespace offramp::onnx
