#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"

namespace offramp {

class Builder;
class Operands;
class Scanner;
struct Value;
using Values = std::vector<const Value*>;

/// A field that introduces a symbol, whose value the node finds when it runs.
struct NewSize {
  std::string name;

  Size size() const { return Size::symbol(name); }
};

/// Sees, and may replace, the sizes in an operator's fields.
struct SizeVisitor {
  std::function<void(Size&)> used = [](Size&) {};
  std::function<void(const NewSize&)> defined = [](const NewSize&) {};
};

/// What is known of one kind of operator. `define_op` derives it from a plain struct.
struct OpDefinition {
  using Fields = std::shared_ptr<const void>;

  std::string_view name;
  std::string (*label)(const void* fields) = nullptr;
  Types (*infer)(const void* fields, Operands& in) = nullptr;
  Values (*decompose)(const void* fields, Builder& builder, const Values& inputs) = nullptr;
  std::string (*print)(const void* fields) = nullptr;
  Fields (*parse)(Scanner& text) = nullptr;
  Fields (*visit_sizes)(const void* fields, const SizeVisitor& visitor) = nullptr;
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

  /// A copy with the visitor's changes.
  Op visit_sizes(const SizeVisitor& visitor) const {
    return {*definition_, definition_->visit_sizes(fields_.get(), visitor)};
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
