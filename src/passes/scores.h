#pragma once

#include <vector>

#include "ops/attention.h"
#include "passes/replace.h"

// Reads attention as a model spells it out. It builds nothing.

namespace offramp::passes {

/// Something that a model does to its scores to hide keys or to favour them.
struct MaskStep {
  const Value* operand = nullptr;             ///< A bias, or the condition of a choice.
  Shape frame;                                ///< The scores' shape at that point.
  std::optional<double> fill = std::nullopt;  ///< What a choice puts in place of a score.
  bool hides_where_true = false;
};

/// What lies between the product of queries and keys and the product with the values.
struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  double softcap = 0;
  std::vector<MaskStep> masks = {};  ///< In the order in which they apply.
  ops::Guard guard = ops::Guard::None;
  const Value* sinks = nullptr;  ///< A column that joins the scores for the softmax alone.
};

/// Nothing unless `weights` is a softmax of such scores, none of which is needed elsewhere.
std::optional<Scores> read_scores(const Value* weights, const Readers& readers);

}  // namespace offramp::passes
