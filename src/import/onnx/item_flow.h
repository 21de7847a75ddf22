#pragma once

#include <functional>
#include <set>

#include "import/onnx/assumptions.h"
#include "import/onnx/items.h"
#include "ops/builder.h"

// The branches and loops of ops/control.h, for items that need not be tensors.

namespace offramp::onnx {

/// Thrown where a result of an If has a rank that depends on the branch. It is no Error, since
/// whoever catches it may still import what follows once for each branch.
struct RanksDiffer {
  Condition condition;
  std::size_t result = 0;
  std::string message = {};
};

/// A bool of one element, as one of rank 0.
const Value* to_condition(Builder& b, const Value* x);

using ItemBranch = std::function<Items(Builder&)>;

/// A branch that cannot be imported, as when it does not suit the shapes, fails only the calls that
/// take it.
Items branch_items(Builder& b, const Value* condition, const ItemBranch& if_true,
                   const ItemBranch& if_false);

/// The causes of the branches that were left out of a graph so, by what would choose them.
struct FailingBranches {
  std::set<std::string> by_data;
  std::set<std::string> by_sizes;

  std::size_t count() const { return by_data.size() + by_sizes.size(); }
};

FailingBranches find_failing_branches(const Graph& graph);

struct Iteration {
  Items states;
  Values rows = {};
};

using ItemStep = std::function<Iteration(Builder&, const Value* index, const Items& states)>;

/// The last states, and the stacked rows. With no `count`, the first state says whether to go on.
Iteration loop_items(Builder& b, const std::optional<Size>& count, const Items& initial,
                     const ItemStep& step);

}  // namespace offramp::onnx
