#pragma once

#include "ir/graph.h"
#include "ir/text/fields.h"

namespace offramp {

/// Calls `visit` for each `Size` and `NewSize` in a field.
template <class T, class Visit>
void for_each_size(T& field, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::same_as<Plain, Size> || std::same_as<Plain, NewSize>) {
    visit(field);
  } else if constexpr (std::same_as<Plain, Type>) {
    for_each_size(field.shape, visit);
  } else if constexpr (List<Plain>) {
    for (auto& item : field) for_each_size(item, visit);
  }
}

template <class T>
inline constexpr bool kHoldsSizes =
    std::same_as<T, Size> || std::same_as<T, NewSize> || std::same_as<T, Type>;
template <List T>
inline constexpr bool kHoldsSizes<T> = kHoldsSizes<typename T::value_type>;
template <class... Fields>
inline constexpr bool kHoldsSizes<std::tuple<Fields&...>> = (kHoldsSizes<Fields> || ...);

/// One operation for each element of the first result, and none if it only moves data.
Flops plain_flops(const Node& node);

/// What follows from the list of an operator's fields.
template <class T>
void define_fields(OpDefinition& definition) {
  using Fields = OpDefinition::Fields;
  definition.print = [](const void* op) { return fields_text(*static_cast<const T*>(op)); };
  definition.parse = [](Scanner& text) -> Fields {
    return std::make_shared<T>(parse_fields<T>(text));
  };
  if constexpr (requires(T op) { requires kHoldsSizes<decltype(op.fields())>; }) {
    definition.holds_sizes = true;
    definition.read_sizes = [](const void* op, const SizeReader& reader) {
      const auto read = [&]<class Item>(const Item& item) {
        if constexpr (std::same_as<Item, Size>) {
          reader.used(item);
        } else {
          reader.defined(item);
        }
      };
      for_each_field(*static_cast<const T*>(op),
                     [&](const auto&, const auto& field) { for_each_size(field, read); });
    };
    definition.change_sizes = [](const void* op, const SizeChange& change) -> Fields {
      const auto apply = [&]<class Item>(Item& item) {
        if constexpr (std::same_as<Item, Size>) change(item);
      };
      auto copy = std::make_shared<T>(*static_cast<const T*>(op));
      for_each_field(*copy, [&](const auto&, auto& field) { for_each_size(field, apply); });
      return copy;
    };
  }
}

/// Calls a member of T on fields whose type was erased.
template <class T, auto Member, class... Arguments>
auto call_member(const void* op, Arguments... arguments) {
  return std::invoke(Member, static_cast<const T*>(op), arguments...);
}

/// What an operator may state about itself, or else the assumption that is safe.
template <class T>
void define_facts(OpDefinition& definition) {
  definition.facts = [](const void*) { return Facts(); };
  definition.role = [](const void*, std::size_t) { return Role::Data; };
  definition.is_batch_axis = [](const void*, std::int64_t, std::int64_t) { return false; };
  definition.flops = [](const void*, const Node& node) { return plain_flops(node); };
  if constexpr (requires { &T::facts; }) definition.facts = call_member<T, &T::facts>;
  if constexpr (requires { &T::role; }) definition.role = call_member<T, &T::role, std::size_t>;
  if constexpr (requires { &T::flops; }) definition.flops = call_member<T, &T::flops, const Node&>;
  if constexpr (requires { &T::is_batch_axis; }) {
    definition.is_batch_axis = call_member<T, &T::is_batch_axis, std::int64_t, std::int64_t>;
  }
}

/// An operator is a struct with a `name`, its fields, and `Types infer(Operands&) const`. It may
/// add any of `label`, `facts`, `role`, `is_batch_axis` and `flops`, as `Op` declares them, and a
/// composite adds `decompose`.
template <class T>
OpDefinition define_op() {
  OpDefinition definition = {.name = T::name};
  definition.infer = call_member<T, &T::infer, Operands&>;
  definition.label = [](const void*) { return std::string(T::name); };
  if constexpr (requires { &T::label; }) definition.label = call_member<T, &T::label>;
  if constexpr (requires { &T::decompose; }) {
    definition.decompose = call_member<T, &T::decompose, Builder&, const Values&>;
  }
  define_fields<T>(definition);
  define_facts<T>(definition);
  return definition;
}

}  // namespace offramp
