#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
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

/// Within a function, an attribute that stands for the function's own of that name.
struct Reference {
  std::string name;
};

using Attribute = std::variant<Unreadable, Reference, std::int64_t, double, std::string, Tensor,
                               std::vector<std::int64_t>, std::vector<double>,
                               std::vector<std::string>, std::shared_ptr<const GraphDef>>;

using Attributes = std::map<std::string, Attribute>;

/// The version of each domain's operators.
using Opsets = std::map<std::string, std::int64_t>;

struct NodeDef {
  std::string domain;  ///< Empty for ONNX's own.
  std::string op;
  std::string overload;  ///< Tells apart the model's functions that share a name.
  Source source;
  std::vector<std::string> inputs;  ///< An empty name is an operand left out.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::set<std::string> captures;  ///< What the graphs in its attributes read from around them.
};

struct GraphDef {
  std::vector<std::string> inputs;  ///< Without those that have initializers.
  std::vector<std::string> outputs;
  NamedTensors initializers;
  std::vector<NodeDef> nodes;              ///< In an order in which they can run.
  std::set<std::string> inputs_with_axes;  ///< Those that are declared with a rank above 0.
};

struct FunctionDef {
  GraphDef body;
  Opsets opsets;
  std::set<std::string> attributes;  ///< The names of all that it takes.
  Attributes defaults;
};

struct Model {
  std::int64_t ir_version = 0;
  Opsets opsets;
  std::vector<DeclaredInput> inputs;

  /// Of such an input, `inputs` describes the tensors that it holds.
  std::set<std::string> sequence_inputs;
  std::set<std::string> optional_inputs;

  std::vector<DeclaredInput> initialized_inputs;  ///< Those that are left out of `inputs`.
  std::map<std::string, std::vector<DeclaredInput::Extent>> output_shapes;  ///< As declared.
  GraphDef graph;

  /// What the model says of the tensors in its own graph, for nodes that have no type rule.
  std::map<std::string, DeclaredInput> declared;

  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, FunctionDef> functions;

  /// Null if the node does not call one.
  const FunctionDef* function_of(const NodeDef& node) const;
};

/// Such as "Relu" or "com.microsoft.FastGelu".
std::string full_name(const NodeDef& node);

Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder);

/// The element type with that number in TensorProto.DataType.
DType to_dtype(std::int64_t code);

/// The number of the one with a name such as "FLOAT".
std::int64_t type_code(const std::string& name);

}  // namespace offramp::onnx
