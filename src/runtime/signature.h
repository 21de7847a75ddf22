#pragma once

#include <vector>

#include "ir/graph.h"
#include "offramp/offramp.h"

namespace offramp {

Port port_of(const std::string& name, const Type& type);

/// The inputs and outputs that a caller sees: the graph's, without its state and its verdict.
class Signature {
 public:
  /// A call that has passed every check.
  struct Arguments {
    std::vector<Tensor> inputs;  ///< By position in the graph. Those of states are empty.
    Bindings sizes;
  };

  /// If there are any `profiles`, a call must fit one of them.
  explicit Signature(const Graph& graph, std::vector<ShapeRanges> profiles = {});

  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;

  /// The positions of the caller's outputs in the graph.
  const std::vector<std::size_t>& output_positions() const { return outputs_; }

  /// Fails on a wrong name, type or shape, and says which. `known` are sizes fixed beforehand.
  Arguments check_inputs(const NamedTensors& given, const Bindings& known = {}) const;

  /// The same for buffers that are to take the outputs. Returns them by position in the graph.
  std::vector<std::optional<Tensor>> check_outputs(const NamedTensors& given,
                                                   const Arguments& arguments) const;

 private:
  void bind_symbols(const Value& input, const Tensor& given, Bindings& sizes) const;
  void expect_in_a_profile(const std::vector<Tensor>& ordered) const;

  const Graph& graph_;
  std::vector<ShapeRanges> profiles_;
  std::vector<std::size_t> inputs_;
  std::vector<std::size_t> outputs_;
};

}  // namespace offramp
