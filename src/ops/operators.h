#pragma once

#include <memory>
#include <utility>

#include "ir/op.h"

namespace offramp {

/// Each family of operators ends with one of these, which `operators` reads.
template <class... Ops>
struct OpList {};

/// Every operator. Stored graphs name them, so a change to what one means needs a new version.
const OpSet& operators();

template <class T>
concept Operator = requires { T::name; };

template <Operator T>
Op make_op(T fields) {
  static const OpDefinition& definition = operators().definitions.at(T::name);
  return {definition, std::make_shared<T>(std::move(fields))};
}

}  // namespace offramp
