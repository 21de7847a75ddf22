#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "import/torch/call.h"
#include "support/archive.h"

// An ExportedProgram as its archive describes it, in plain structs.

namespace offramp::torch {

/// A number, or the text of a sympy expression.
using Extent = std::variant<std::int64_t, std::string>;

struct TensorDef {
  std::int64_t scalar_type = 0;
  std::vector<Extent> sizes;
  std::vector<Extent> strides;
  Extent offset;
  std::string device;
  bool is_sparse = false;
  bool has_wrong_shape = false;  ///< PyTorch is known to have recorded it wrongly.

  /// Of a complex tensor, that of its parts. Fails if Offramp has no such type.
  DType dtype() const;
  bool is_complex() const;

  /// As a graph holds it: a complex tensor has one more axis, for its two parts.
  TensorDef as_reals() const;
};

/// A SymBool, SymInt or SymFloat.
struct NumberDef {
  DType dtype = DType::Int64;
  std::string expression;  ///< Empty if it is a literal.
};

struct GraphDef;

struct ArgumentDef {
  /// Of a tensor or a number in the graph.
  struct Name {
    std::string text;
  };

  /// An error once it is used.
  struct Unsupported {
    std::string what;
  };

  struct Complex {
    double real = 0;
    double imaginary = 0;
  };

  using List = std::vector<ArgumentDef>;

  std::variant<Argument, Name, Complex, List, std::shared_ptr<const GraphDef>, Unsupported> value;

  /// Null if it is anything else.
  const std::string* name() const;
  const GraphDef* graph() const;
};

struct NodeDef {
  struct Input {
    std::string name;
    ArgumentDef argument;
    bool is_keyword = false;
  };

  /// As `Importers` has them. The operators on Python's numbers are such as "python::add".
  std::string name;
  std::string overload;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;  ///< With lists flattened. One that is None is empty.
  Source source;
};

struct GraphDef {
  std::string name;
  std::vector<ArgumentDef> inputs;
  std::vector<NodeDef> nodes;
  std::vector<ArgumentDef> outputs;
  std::map<std::string, TensorDef> tensors;
  std::map<std::string, NumberDef> numbers;
  std::set<std::string> used;  ///< The names that a node or an output reads.

  const TensorDef& tensor(const std::string& value) const;
};

/// A parameter, a buffer or a constant.
struct WeightDef {
  std::string file;
  std::optional<TensorDef> tensor;  ///< Nothing if it is pickled.
};

struct SymbolDef {
  std::optional<std::int64_t> min;
  std::optional<std::int64_t> max;
  std::optional<std::int64_t> example;
  bool is_appended_to = false;  ///< As the length of a cache is, which starts out empty.
};

struct Program {
  enum class Role { User, Weight, Token };

  /// What one of the graph's inputs or outputs stands for. An output that has a target is the new
  /// value of that weight, or of the graph's input of that name.
  struct Port {
    Role role = Role::User;
    std::string target = {};
  };

  GraphDef graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, WeightDef> weights;
  std::map<std::string, SymbolDef> symbols;
  std::vector<std::string> guards;  ///< In Python.

  /// How `forward`'s arguments and results nest, each as JSON.
  std::string input_tree;
  std::string output_tree;
  std::vector<std::string> argument_names;
  std::map<std::string, std::vector<std::string>> named_tuples;

  // What an archive has only if Offramp's Python package wrote it.

  bool shows_shared_storage = false;  ///< Weights that share a storage share a file.
  bool shows_every_fork = false;      ///< A `contiguous` that copies nothing is a node too.
  /// Two leaves of the arguments of which the model asks whether they are one, and the answer.
  std::vector<std::tuple<std::size_t, std::size_t, bool>> identities;
  std::shared_ptr<const Program> undecomposed;  ///< With its views and writes, if it has lost them.
};

/// Reads all but the weights' elements. Nothing is unpickled.
Program read_program(const ZipReader& archive);

}  // namespace offramp::torch
