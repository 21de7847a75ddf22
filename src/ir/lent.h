#pragma once

#include <string_view>

#include "ir/graph.h"

// A lent weight stays in the caller's memory, as PyTorch's parameters do. So it is an input, whose
// values no pass may read, but one that nothing writes while a call runs.

namespace offramp {

inline constexpr std::string_view kLentPrefix = "offramp_weight";

inline bool is_lent(const Value* x) { return x->name.starts_with(kLentPrefix); }

}  // namespace offramp
