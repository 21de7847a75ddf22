#pragma once

#include "ir/op.h"
#include "ir/text/fields.h"

namespace offramp {

template <class T>
void visit_sizes_in(T& field, const SizeVisitor& visitor) {
  if constexpr (std::same_as<T, Size>) {
    visitor.used(field);
  } else if constexpr (std::same_as<T, NewSize>) {
    visitor.defined(field);
  } else if constexpr (std::same_as<T, Type>) {
    visit_sizes_in(field.shape, visitor);
  } else if constexpr (List<T>) {
    for (auto& item : field) visit_sizes_in(item, visitor);
  }
}

/// An operator is a struct with a `name`, its fields, and `Types infer(Operands&) const`.
/// It may add `label()`, and a composite adds `Values decompose(Builder&, const Values&) const`.
template <class T>
OpDefinition define_op() {
  using Fields = OpDefinition::Fields;
  static constexpr auto kSelf = [](const void* fields) { return static_cast<const T*>(fields); };

  OpDefinition definition = {.name = T::name};
  definition.label = []([[maybe_unused]] const void* fields) {
    if constexpr (requires(const T& op) { op.label(); }) {
      return std::string(kSelf(fields)->label());
    } else {
      return std::string(T::name);
    }
  };
  definition.infer = [](const void* fields, Operands& in) { return kSelf(fields)->infer(in); };
  if constexpr (requires { &T::decompose; }) {
    definition.decompose = [](const void* fields, Builder& builder, const Values& inputs) {
      return kSelf(fields)->decompose(builder, inputs);
    };
  }
  definition.print = [](const void* fields) { return fields_text(*kSelf(fields)); };
  definition.parse = [](Scanner& text) -> Fields {
    return std::make_shared<T>(parse_fields<T>(text));
  };
  definition.visit_sizes = [](const void* fields, const SizeVisitor& visitor) -> Fields {
    auto copy = std::make_shared<T>(*kSelf(fields));
    for_each_field(*copy, [&](const auto&, auto& field) { visit_sizes_in(field, visitor); });
    return copy;
  };
  return definition;
}

}  // namespace offramp
