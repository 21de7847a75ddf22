#pragma once

#include <nlohmann/json.hpp>

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>

#include "support/error.h"
#include "support/reflect.h"

namespace offramp {

using Json = nlohmann::ordered_json;

/// Never throws: bytes that are not UTF-8, which a model's names may hold, are replaced.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace offramp

/// The library's own would cast any number, though it had a fraction or did not fit.
template <std::integral Integer>
  requires(sizeof(Integer) > 1)
struct nlohmann::adl_serializer<Integer> {
  template <class Document>
  static void to_json(Document& json, Integer value) {
    nlohmann::to_json(json, value);
  }
  template <class Document>
  static void from_json(const Document& json, Integer& value) {
    const auto take = [&](const auto* given) {
      if (given == nullptr) return false;
      offramp::require(std::in_range<Integer>(*given), "the number {} is out of range", *given);
      value = static_cast<Integer>(*given);
      return true;
    };
    if (take(json.template get_ptr<const std::uint64_t*>())) return;
    if (take(json.template get_ptr<const std::int64_t*>())) return;
    if (json.is_number_float()) offramp::fail("{} is not an integer of 64 bits", json.dump());
    nlohmann::from_json(json, value);
  }
};

template <offramp::NamedEnum Enum>
struct nlohmann::adl_serializer<Enum> {
  static void to_json(offramp::Json& json, Enum value) { json = to_text(value); }
  static void from_json(const offramp::Json& json, Enum& value) {
    value = offramp::parse_enum<Enum>(json.get<std::string>());
  }
};

template <offramp::HasFields Struct>
struct nlohmann::adl_serializer<Struct> {
  static void to_json(offramp::Json& json, const Struct& object) {
    offramp::for_each_field(object, [&](const auto& name, auto& field) { json[name] = field; });
  }
  static void from_json(const offramp::Json& json, Struct& object) {
    offramp::for_each_field(object,
                            [&](const auto& name, auto& field) { json.at(name).get_to(field); });
  }
};
