#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/facts.h"
#include "ir/type.h"

namespace offramp {

class Builder;
class Operands;
class Scanner;
struct Node;
struct Value;
using Values = ArenaVector<const Value*>;

/// A field that introduces a symbol, whose value the node finds when it runs.
struct NewSize {
  std::string name;

  Size size() const { return Size::symbol(name); }
};

/// Sees the sizes in an operator's fields.
struct SizeReader {
  std::function<void(const Size&)> used = [](const Size&) {};
  std::function<void(const NewSize&)> defined = [](const NewSize&) {};
};

using SizeChange = std::function<void(Size&)>;

/// Arithmetic operations, as factors whose product may be too large for a `Size`. Nothing if only
/// running can tell.
using Flops = std::optional<Shape>;

/// The product of `each`, for each element of that shape.
inline Flops flops_over(Shape shape, const Shape& each) {
  shape.insert(shape.end(), each.begin(), each.end());
  return shape;
}

/// What is known of one kind of operator. `define_op` derives it from a plain struct.
struct OpDefinition {
  using Fields = std::shared_ptr<const void>;

  std::string_view name;
  bool holds_sizes = false;  ///< Whether any field can.
  std::string (*label)(const void* fields) = nullptr;
  Types (*infer)(const void* fields, Operands& in) = nullptr;
  Values (*decompose)(const void* fields, Builder& builder, const Values& inputs) = nullptr;
  Facts (*facts)(const void* fields) = nullptr;
  Role (*role)(const void* fields, std::size_t operand) = nullptr;
  bool (*is_batch_axis)(const void* fields, std::int64_t axis, std::int64_t rank) = nullptr;
  Flops (*flops)(const void* fields, const Node& node) = nullptr;
  std::string (*print)(const void* fields) = nullptr;
  Fields (*parse)(Scanner& text) = nullptr;
  void (*read_sizes)(const void* fields, const SizeReader& reader) = nullptr;
  Fields (*change_sizes)(const void* fields, const SizeChange& change) = nullptr;
};

/// An operator with its fields. It is immutable and cheap to copy.
class Op {
 public:
  Op(const OpDefinition& definition, OpDefinition::Fields fields)
      : definition_(&definition), fields_(std::move(fields)) {}

  /// The name of its kind, such as "unary".
  std::string_view name() const { return definition_->name; }

  /// What a person calls it, such as "relu".
  std::string label() const { return definition_->label(fields_.get()); }

  /// The fields, or null if this is another kind of operator.
  template <class T>
  const T* as() const {
    return name() == T::name ? static_cast<const T*>(fields_.get()) : nullptr;
  }

  /// The result types. Fails if the operands are not valid.
  Types infer(Operands& in) const { return definition_->infer(fields_.get(), in); }

  bool is_composite() const { return definition_->decompose != nullptr; }

  /// Builds a composite from simpler operators.
  Values decompose(Builder& builder, const Values& inputs) const {
    return definition_->decompose(fields_.get(), builder, inputs);
  }

  Facts facts() const { return definition_->facts(fields_.get()); }

  Role role(std::size_t operand) const {
    const std::optional<Indexing> indexing = facts().indexing;
    if (indexing && indexing->operand == operand) return Role::Selector;
    return definition_->role(fields_.get(), operand);
  }

  /// Whether each slice of a result of that rank along `axis` needs only the same slice of each
  /// operand that has one. Weights and settings have none.
  bool is_batch_axis(std::int64_t axis, std::int64_t rank) const {
    return facts().is_elementwise || definition_->is_batch_axis(fields_.get(), axis, rank);
  }

  /// The cost of `node`, whose operator this is, without that of its bodies.
  Flops flops(const Node& node) const { return definition_->flops(fields_.get(), node); }

  bool holds_sizes() const { return definition_->holds_sizes; }

  void read_sizes(const SizeReader& reader) const {
    if (holds_sizes()) definition_->read_sizes(fields_.get(), reader);
  }

  /// A copy with that change to each size that it uses.
  Op with_sizes(const SizeChange& change) const {
    return holds_sizes() ? Op(*definition_, definition_->change_sizes(fields_.get(), change))
                         : *this;
  }

  /// Such as "softmax{axis=1}". Equal operators have equal texts.
  friend std::string to_text(const Op& op) {
    return std::string(op.name()) + op.definition_->print(op.fields_.get());
  }

 private:
  const OpDefinition* definition_;
  OpDefinition::Fields fields_;
};

/// The operators that a graph may hold.
struct OpSet {
  int version = 0;  ///< Written into every stored graph.
  std::map<std::string_view, OpDefinition> definitions;
};

}  // namespace offramp
