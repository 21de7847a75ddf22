#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "support/error.h"

// The project's only two macros. They stand in for the reflection that C++20 lacks, so that a
// struct or an enum is listed once and its printing and parsing follow from that list.

/// Declares an enum whose values print and parse as their names in snake_case.
#define OFFRAMP_ENUM(Name, ...)                                               \
  enum class Name { __VA_ARGS__ };                                            \
  inline const std::vector<std::string>& enum_names(Name) {                   \
    static const auto& names = *new auto(offramp::split_names(#__VA_ARGS__)); \
    return names;                                                             \
  }                                                                           \
  inline const std::string& to_text(Name value) {                             \
    return enum_names(value).at(static_cast<std::size_t>(value));             \
  }                                                                           \
  static_assert(true)

/// Lists a struct's fields for `for_each_field`.
#define OFFRAMP_FIELDS(...)                                     \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }               \
  auto fields() const { return std::tie(__VA_ARGS__); }         \
  static_assert(true)

namespace offramp {

/// "FloorDiv, keep_dims" becomes {"floor_div", "keep_dims"}.
std::vector<std::string> split_names(std::string_view list);

template <class T>
concept NamedEnum = requires(T value) { enum_names(value); };

template <class T>
concept HasFields = requires { T::field_names; };

template <NamedEnum Enum>
Enum parse_enum(std::string_view name) {
  const std::vector<std::string>& names = enum_names(Enum{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("{} is not one of {}", in_quotes(name), fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

/// Calls `visit(name, field)` for each listed field. A struct with no list has no fields.
template <class Struct, class Visit>
void for_each_field(Struct& object, const Visit& visit) {
  if constexpr (HasFields<Struct>) {
    static const auto& names = *new auto(split_names(Struct::field_names));
    std::size_t index = 0;
    std::apply([&](auto&... field) { (visit(names[index++], field), ...); }, object.fields());
  }
}

}  // namespace offramp
