#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/text/scanner.h"
#include "support/reflect.h"

// The text of the types that an operator's fields may have.

namespace offramp {

template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type, typename T::allocator_type>>;

template <class T>
std::string field_text(const T& field) {
  if constexpr (std::same_as<T, std::string>) {
    return in_quotes(field);
  } else if constexpr (std::same_as<T, NewSize>) {
    return field.name;
  } else if constexpr (List<T>) {
    std::string text;
    for (const auto& item : field) text += (text.empty() ? "" : ", ") + field_text(item);
    return "[" + text + "]";
  } else if constexpr (HasText<T>) {
    return std::string(to_text(field));
  } else {
    return fmt::to_string(field);
  }
}

template <class T>
void parse_field(Scanner& text, T& field) {
  if constexpr (std::same_as<T, bool>) {
    field = text.accept("true");
    if (!field) text.expect("false");
  } else if constexpr (std::same_as<T, std::int64_t>) {
    field = text.integer();
  } else if constexpr (std::same_as<T, double>) {
    field = text.real();
  } else if constexpr (std::same_as<T, std::string>) {
    field = text.string();
  } else if constexpr (std::same_as<T, Size>) {
    field = text.size();
  } else if constexpr (std::same_as<T, NewSize>) {
    field.name = text.word();
  } else if constexpr (std::same_as<T, DType>) {
    field = parse_dtype(text.word());
  } else if constexpr (std::same_as<T, Type>) {
    field = text.type();
  } else if constexpr (NamedEnum<T>) {
    field = parse_enum<T>(text.word());
  } else {
    static_assert(List<T>, "this type cannot be a field");
    field.clear();
    text.list("[", "]", [&] { parse_field(text, field.emplace_back()); });
  }
}

/// "{axis=1, largest=true}", or nothing for a struct with no fields.
template <class Struct>
std::string fields_text(const Struct& object) {
  std::string text;
  for_each_field(object, [&](const std::string& name, const auto& field) {
    text += (text.empty() ? "{" : ", ") + name + "=" + field_text(field);
  });
  return text.empty() ? text : text + "}";
}

/// A field that the text leaves out keeps its default, so a struct can gain fields and old
/// files still open.
template <class Struct>
Struct parse_fields(Scanner& text) {
  Struct object{};
  if (text.peek() != '{') return object;
  text.list("{", "}", [&] {
    const std::string wanted = text.word();
    text.expect("=");
    bool found = false;
    for_each_field(object, [&](const std::string& name, auto& field) {
      if (name != wanted) return;
      parse_field(text, field);
      found = true;
    });
    require(found, "there is no field {}", wanted);
  });
  return object;
}

}  // namespace offramp
