#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "support/reflect.h"

namespace offramp {

using Json = nlohmann::ordered_json;

/// Never throws: bytes that are not UTF-8, which a model's names may hold, are replaced.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace offramp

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
