#pragma once

#include "ops/attention.h"

namespace offramp::precision {

/// A float32 mask of attention, in the terms of a type that cannot hold its values.
struct NarrowMask {
  const Value* mask = nullptr;

  /// 0 for a query whose scores float32 would lose beside its mask, and else 1. Null for all ones.
  const Value* query_factor = nullptr;
};

/// `operands` are those of `op`, with the mask last.
NarrowMask narrow_mask(Builder& b, const ops::Attention& op, const Values& operands, DType narrow);

}  // namespace offramp::precision
