#pragma once

#include <optional>
#include <set>
#include <string>

#include "import/onnx/items.h"
#include "import/onnx/model.h"
#include "ops/builder.h"

namespace offramp::onnx {

class Scope;

/// One ONNX node, as the function that imports it sees it.
///
/// An attribute that the function does not read makes the import fail, and so does an operand after
/// the last that it asks for. So what a newer version adds is refused rather than ignored.
class Site {
 public:
  Site(const NodeDef& node, std::int64_t opset, Items inputs, Builder& builder, const Scope& scope)
      : node_(node), opset_(opset), inputs_(std::move(inputs)), builder_(builder), scope_(scope) {}

  std::int64_t opset() const { return opset_; }
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(std::size_t index) const;

  /// Whether an operand and a result are ports of the model, with one declared extent on `axis`.
  bool is_declared_alike(std::size_t input, std::size_t output, std::size_t axis) const;

  /// Fail if an operand is left out.
  const Value* input(std::size_t index) const;
  Values inputs() const;

  /// Null if it is left out.
  const Value* optional_input(std::size_t index) const;

  /// An operand that older opsets gave as a list of integers in the attribute `name`.
  const Value* input_or_attribute(std::size_t index, const std::string& name);

  /// For the operators that take sequences and optionals.
  const Items& items() const;
  Item item(std::size_t index) const;

  /// For those that give them: `return node.give(items);`.
  Values give(Items results);
  const Items& given() const { return given_; }

  /// What ONNX's operator `op` gives for these operands, of which a null one is left out. It has
  /// this node's attributes, which here have `prefix` before their names.
  const Value* apply_as(const std::string& op, const Values& operands,
                        const std::string& prefix = "");

  /// Adds the nodes of the graph in the attribute `name` where `b` adds its own, and returns the
  /// graph's outputs. It may be called many times, and with the builder of a loop's body.
  Values inline_graph(Builder& b, const std::string& name, const Values& arguments);
  Items inline_graph_items(Builder& b, const std::string& name, const Items& arguments);

  /// The same node, for the nodes that it adds to a body.
  Site within(Builder& body) const { return {node_, opset_, inputs_, body, scope_}; }

  /// `condition`, or a constant within a branch that settles it.
  const Value* decided(const Value* condition);

  /// While it imports `name`, `condition` is taken to be `truth`.
  Items inline_branch(Builder& b, const std::string& name, const Value* condition, bool truth);

  /// Whether that graph reads a sequence from around it.
  bool captures_sequence(const std::string& name);

  /// Null if there is no such attribute.
  const Attribute* read(const std::string& name);

  bool has(const std::string& name) { return read(name) != nullptr; }

  template <class T>
  std::optional<T> find(const std::string& name) {
    const Attribute* attribute = read(name);
    if (attribute == nullptr) return std::nullopt;
    const T* value = std::get_if<T>(attribute);
    require(value != nullptr, "the attribute {} has the wrong type", name);
    return *value;
  }

  template <class T>
  T get(const std::string& name) {
    std::optional<T> value = find<T>(name);
    if (!value) fail("the attribute {} is missing", name);
    return *std::move(value);
  }

  std::int64_t integer(const std::string& name, std::int64_t fallback);
  bool flag(const std::string& name, bool fallback = false);
  double real(const std::string& name, double fallback);
  std::string text(const std::string& name, const std::string& fallback);
  Dims integers(const std::string& name, const Dims& fallback);

  /// For an attribute that has no effect on inference.
  void ignore(const std::string& name) { read(name); }

  void expect_all_read() const;

  /// The elements of an integer tensor as sizes: expressions if they are known while compiling,
  /// and otherwise new symbols, which must not be negative.
  Shape sizes(const Value* value);
  Size size(const Value* value);

  /// As `size`, for a number that may be negative.
  Size signed_size(const Value* value);

 private:
  const NodeDef& node_;
  std::int64_t opset_;
  Items inputs_;
  Items given_;
  Builder& builder_;
  const Scope& scope_;
  std::string prefix_;
  std::set<std::string> read_;
  mutable std::size_t inputs_asked_ = 0;
};

/// The elements of a tensor that must be a constant. `what` names it in the error.
Dims constant_integers(const Value* value, std::string_view what);

/// An axis that may count from the end, counted from the start.
std::int64_t to_axis(std::int64_t axis, std::int64_t rank);

/// The same for several, sorted. They must be distinct.
Axes to_axes(Axes axes, std::int64_t rank);

/// Either axis may count from the end.
const Value* move_axis(Builder& b, const Value* x, std::int64_t from, std::int64_t to);

}  // namespace offramp::onnx
