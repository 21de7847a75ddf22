#pragma once

#include <limits>
#include <unordered_map>

#include "ops/attention.h"

namespace offramp::passes {

/// A bias of at most this is meant to hide a key. Models write -10000, which bfloat16 rounds to it.
inline constexpr double kHidingBias = -9984;

/// From here on float32 counts in steps of 8 or more, so that a sum loses a usual score.
inline constexpr double kAbsorbing = 0x1p26;

/// What is known of a mask [batch, heads, queries, keys] while compiling.
struct MaskFacts {
  /// A lower bound of its elements, where false counts as minus infinity and true as 0.
  double least = -std::numeric_limits<double>::infinity();
  bool is_open = false;  ///< It changes nothing.

  /// If set, query i sees the keys up to i + offset as they are, and the others get `least`.
  std::optional<Size> causal_offset = std::nullopt;
};

/// Studies each mask of one graph once, since all layers tend to share it.
class Masks {
 public:
  const MaskFacts& facts(const Value* mask, const Symbols& symbols);

  /// Moves what it can from the masks among `operands` into `op`, and leaves the rest there.
  void simplify(Builder& b, ops::Attention& op, Values& operands);

 private:
  MaskFacts study(const Value* mask, const Symbols& symbols);

  /// What is left of the only mask, or null.
  const Value* rest_of(Builder& b, ops::Attention& op, const Value* mask, const Values& operands);

  std::unordered_map<const Value*, MaskFacts> facts_;
  int depth_ = 0;
};

}  // namespace offramp::passes
