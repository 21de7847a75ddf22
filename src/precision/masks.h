#pragma once

#include "ops/attention.h"

// Attention whose masks hold numbers that a narrow type cannot.

namespace offramp::precision {

/// Whether the node is attention that adds a number below `-limit` to the scores that its bool mask
/// hides.
bool adds_large_score(const Node& node, double limit);

/// Whether `op` hides keys in a way that a float mask can stand for, or that needs none.
bool can_narrow_masks(const ops::Attention& op);

/// The same attention, in the terms of the narrow type.
struct NarrowMasks {
  ops::Attention op;
  Values masks;

  /// 0 for a query whose scores float32 would lose beside its masks, and else 1. Null for all ones.
  const Value* query_factor = nullptr;
};

/// `operands` are those of `op`, with any float mask in float32.
NarrowMasks narrow_masks(Builder& b, ops::Attention op, const Values& operands, DType narrow);

}  // namespace offramp::precision
