#pragma once

#include <utility>
#include <vector>

#include "ops/builder.h"

namespace offramp::onnx::ml {

/// Decision trees. A node may have several parents.
struct Forest {
  enum class Test { AtMost, Below, AtLeast, Above, Member, NoMember, Leaf };

  struct Node {
    Test test = Test::Leaf;
    std::int64_t feature = 0;
    std::vector<double> values = {};  ///< The threshold, or the members.
    bool nan_passes = false;
    std::int64_t if_true = 0;
    std::int64_t if_false = 0;
    std::vector<std::pair<std::int64_t, double>> votes = {};  ///< A leaf's targets and weights.
  };

  std::vector<Node> nodes;
  Dims roots;
  std::int64_t targets = 1;
};

/// [samples, targets]: the `Sum`, `Min` or `Max` of the votes for each, or 0 where there are none.
/// All samples go down all trees together, a level at a time, by gathers.
const Value* forest_scores(Builder& b, const Forest& forest, const Value* x, ops::ReduceKind kind);

}  // namespace offramp::onnx::ml
