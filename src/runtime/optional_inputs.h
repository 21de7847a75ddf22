#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/onnx/convention.h"
#include "offramp/offramp.h"

namespace offramp {

/// The inputs that a call of an ONNX model may leave out: its optionals, and those with defaults.
///
/// The usual graph has the defaults as constants. A call that gives any runs another graph, which
/// takes them all after the usual inputs.
class OptionalInputs {
 public:
  /// Whether a model has any, or has weights that a caller may take for such.
  static bool are_in(const onnx::Convention& convention);

  /// `defaults` are in the order of that other graph, and empty if there is none.
  OptionalInputs(const Graph& usual, const onnx::Convention& convention, NamedTensors defaults);

  /// Every input that a call may leave out. A default has the shape of its own value.
  std::vector<Port> ports() const;

  /// Null unless a call may give an input of that name.
  const Port* find(const std::string& name) const;

  /// All the inputs of the graph that the call is for, in its order. Fails on a wrong name.
  std::vector<Tensor> arranged(const NamedTensors& given) const;

  /// The same, with their names.
  NamedTensors completed(const NamedTensors& given) const;

 private:
  /// An optional: inputs from `first` on that hold its content, and then the one that says whether
  /// it has any.
  struct Optional {
    std::size_t first = 0;
    std::size_t presence = 0;
    bool is_sequence = false;
  };

  void expect_no_weight(const NamedTensors& given) const;
  void fill(const Optional& optional, std::vector<std::optional<Tensor>>& inputs) const;
  Bindings sizes_in(const std::vector<std::optional<Tensor>>& inputs) const;

  std::vector<Port> ports_;  // Those of the usual graph, and then the defaults.
  std::map<std::string, std::size_t> positions_;
  Types types_;  // Of the usual graph's.
  std::map<std::string, Range> ranges_;
  std::vector<Optional> optionals_;
  NamedTensors defaults_;
  std::set<std::string> weights_;
};

}  // namespace offramp
