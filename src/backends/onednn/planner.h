#pragma once

#include <unordered_map>

#include "backends/onednn/formula.h"

namespace offramp::onednn {

class Constants;

/// Turns a region into a plan for one set of sizes, node by node. Within a plan a value is float32,
/// rounded to what its own type can hold. But inputs, codes and their sums lie in their own types
/// until floats are asked for, and nothing is dequantized until then.
class Planner {
 public:
  /// How inputs and outputs lie. A body has as floats all that fit them.
  enum class Edges { InOwnTypes, AsFloats };

  static Plan plan_for(const Graph& region, const Bindings& sizes, Constants& constants,
                       Edges edges);

  Plan& plan() { return plan_; }
  Constants& constants() { return constants_; }
  const Bindings& sizes() const { return sizes_; }
  Dims evaluate(const Shape& shape) const { return offramp::evaluate(shape, sizes_); }
  Dims shape(const Value* value) const { return evaluate(value->shape()); }

  /// As floats.
  View view(const Value* value);

  /// Where it lies in its own type, unless that is float32 or it has been converted.
  std::optional<View> unconverted(const Value* value) const;

  /// In whichever type it lies already.
  View stored(const Value* value);

  /// In its own type, which is one of bytes, and dense in that order.
  View codes(const Value* value, const Axes& order);

  /// Whether the node that gives it has had its turn.
  bool has(const Value* value) const;

  /// The node of each use, in order. None for an output of the region, which has other uses too.
  std::span<const Node* const> readers(const Value* value) const;

  /// The node that reads the value, if that is its one use.
  const Node* only_reader(const Value* value) const;

  /// A node whose result is defined before its turn is passed over.
  void define(const Value* value, const View& view) {
    (view.dtype == DType::Float32 ? views_ : unconverted_)[value] = view;
  }

  /// For a result that was computed in float32, whatever its type.
  void define_rounded(const Value* value, const View& view);

  /// An operand of an elementwise node.
  Formula formula(const Value* value);

  /// Leaves the formula to be part of its reader's if it can be, and else computes it.
  void define(const Value* value, Formula formula);

 private:
  Planner(const Graph& region, const Bindings& sizes, Constants& constants, Edges edges);

  DType type_at_edge(const Value* value) const;
  void add_input(std::size_t index, const Value* value);
  void provide(const Value* value);
  void add_node(const Node& node);
  void add_output(std::size_t index, const Value* value);

  const Bindings& sizes_;
  Constants& constants_;
  Edges edges_;
  Plan plan_;
  std::unordered_map<const Value*, std::vector<const Node*>> readers_;
  std::unordered_map<const Value*, View> views_;
  std::unordered_map<const Value*, View> unconverted_;
  std::unordered_map<const Value*, Formula> formulas_;
};

}  // namespace offramp::onednn
