#pragma once

#include "generation/decoder/batching.h"

namespace offramp::generation {

/// Applies `op` to each of `rows` rows, of which at least one operand has its own. Nothing if there
/// is no rule for that.
std::optional<Values> apply_to_rows(Builder& b, const Op& op, std::span<const Batched> operands,
                                    const Size& rows);

const Value* stretching(Builder& b, const Batched& x);
const Value* whole(Builder& b, const Batched& x, const Size& rows);

}  // namespace offramp::generation
