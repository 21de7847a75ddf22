#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "offramp/offramp.h"

namespace offramp {

Port port_of(const std::string& name, const Type& type);

/// For each of the `wanted` names, its position among the `given`. Fails unless they are the same
/// names. `role` is "input" or "output".
std::vector<std::size_t> match_names(std::span<const std::string_view> given,
                                     std::span<const std::string_view> wanted,
                                     std::string_view role);

/// The inputs and outputs that a caller sees: the graph's, without its state and its verdict.
class Signature {
 public:
  /// A call that has passed every check.
  struct Arguments {
    std::vector<Tensor> inputs;  ///< By position in the graph. Those of states are empty.
    Bindings sizes;
    bool is_checked = false;
  };

  /// If there are any `profiles`, a call must fit one of them.
  explicit Signature(const Graph& graph, std::vector<ShapeRanges> profiles = {});

  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;

  const Value& input_at(std::size_t index) const { return *graph_.inputs()[inputs_[index]]; }

  /// The positions of the caller's outputs in the graph.
  const std::vector<std::size_t>& output_positions() const { return outputs_; }

  /// In the order of `inputs()`. Fails on a wrong name.
  std::vector<Tensor> in_order(const NamedTensors& inputs) const;

  /// Takes them in the order of `outputs()`.
  NamedTensors name_outputs(std::vector<Tensor> outputs) const;

  /// Makes the last call's `arguments` those of the next, whose inputs are `given` in order. They
  /// do not keep those alive. Sizes are bound and checked only if a type or a shape has changed,
  /// and then this returns true. An input that is as it was costs a comparison.
  bool update(Arguments& arguments, std::span<const Tensor> given,
              const Bindings& known = {}) const;

  /// Fails on a wrong name, type or shape, and says which. `known` are sizes fixed beforehand.
  Arguments check_inputs(const NamedTensors& given, const Bindings& known = {}) const;

  /// The same for buffers that are to take the outputs. Returns them by position in the graph.
  /// One may overlap only an input that starts where it does, and is no larger.
  std::vector<std::optional<Tensor>> check_outputs(const NamedTensors& given,
                                                   const Arguments& arguments) const;

 private:
  Bindings bind_sizes(std::span<const Tensor> given, Bindings sizes) const;
  void bind_symbols(const Value& input, const Tensor& given, Bindings& sizes) const;
  void expect_in_a_profile(std::span<const Tensor> given) const;
  void expect_written_apart(std::span<const Tensor> given) const;

  const Graph& graph_;
  std::vector<ShapeRanges> profiles_;
  std::vector<std::size_t> inputs_;
  std::vector<std::size_t> outputs_;
  std::vector<std::optional<Dims>> fixed_shapes_;  // Of each of the caller's inputs that has one.
  std::vector<std::size_t> written_;               // Among those, the ones that the model writes.
};

}  // namespace offramp
