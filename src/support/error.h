#pragma once

#include <utility>

#include "offramp/error.h"
#include "support/format.h"

namespace offramp {

/// Throws an Error, or a subclass of it, with a formatted message.
template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

/// Fails unless `condition` holds. For what a user can get wrong.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail(message, std::forward<Args>(args)...);
}

/// States what only a bug in Offramp can make false.
inline void invariant(bool condition, std::string_view what) {
  if (!condition) fail("internal error: expected that {}", what);
}

}  // namespace offramp
