#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "ir/op.h"

namespace offramp {

/// Each family of operators ends with one of these, which `operators` reads.
template <class... Ops>
struct OpList {};

/// Every operator. Stored graphs name them, so a change to what one means needs a new version.
const OpSet& operators();

template <class T>
concept Operator = requires { T::name; };

/// An operator that has no field but its kind.
template <class T>
concept JustKind = sizeof(T) == sizeof(T::kind) && requires { enum_names(T().kind); };

template <Operator T>
Op make_op(T fields) {
  static const OpDefinition& definition = operators().definitions.at(T::name);
  if constexpr (JustKind<T>) {
    // Most nodes are of these. With one object for each kind, a pass finds them in the cache.
    static const auto& each = *new std::vector<Op>([] {
      std::vector<Op> all;
      for (std::size_t kind = 0; kind < enum_names(T().kind).size(); ++kind) {
        all.emplace_back(definition, std::make_shared<T>(T{static_cast<decltype(T::kind)>(kind)}));
      }
      return all;
    }());
    return each[static_cast<std::size_t>(fields.kind)];
  } else {
    return {definition, std::make_shared<T>(std::move(fields))};
  }
}

}  // namespace offramp
