#pragma once

#include <optional>

#include "ops/builder.h"

namespace offramp::passes {

/// GPU libraries take no more axes than this.
inline constexpr std::int64_t kMaxPortableRank = 8;

/// The node between reshapes that bring its rank down to that, if it is higher and merging the
/// neighbouring axes that the node treats alike is enough.
std::optional<Values> merge_axes(Builder& builder, const Node& node);

}  // namespace offramp::passes
