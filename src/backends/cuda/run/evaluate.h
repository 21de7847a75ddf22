#pragma once

#include "ir/graph.h"

namespace offramp::cuda {

/// Copies a value, in which each `Size` becomes its number.
template <class From, class To>
void evaluate_into(const From& from, To& to, const Bindings& sizes) {
  if constexpr (std::same_as<From, To>) {
    to = from;
  } else if constexpr (std::same_as<From, Size>) {
    to = from.evaluate(sizes);
  } else if constexpr (HasFields<From>) {
    [&]<std::size_t... kField>(std::index_sequence<kField...>) {
      (evaluate_into(std::get<kField>(from.fields()), std::get<kField>(to.fields()), sizes), ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(to.fields())>>());
  } else {
    if constexpr (requires { to.resize(0); }) to.resize(from.size());
    for (std::size_t index = 0; index < from.size(); ++index)
      evaluate_into(from[index], to[index], sizes);
  }
}

}  // namespace offramp::cuda
