#include "import/onnx/operators/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>

#include "import/onnx/operators/ml/ml.h"
#include "ops/control.h"
#include "ops/indexing.h"

namespace offramp::onnx::ml {
namespace {

using ops::ReduceKind;
using Test = Forest::Test;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kMostEntries = std::int64_t{1} << 29;
constexpr std::int64_t kMostUnrolledLevels = 64;

/// What lies below a node.
struct Reach {
  static constexpr std::int64_t kNoTarget = -1;
  static constexpr std::int64_t kManyTargets = -2;

  std::int64_t levels = 0;
  std::int64_t target = kNoTarget;

  void include(std::int64_t other) {
    if (other != kNoTarget) target = target == kNoTarget || target == other ? other : kManyTargets;
  }
};

/// For each node, after checking that no path goes round in a circle.
std::vector<Reach> reaches_of(const Forest& forest) {
  const std::int64_t count = std::ssize(forest.nodes);
  Dims parents(count);
  for (const Forest::Node& node : forest.nodes) {
    if (node.test == Test::Leaf) continue;
    for (const std::int64_t child : {node.if_true, node.if_false}) ++parents[child];
  }
  Dims order;
  for (std::int64_t index = 0; index < count; ++index) {
    if (parents[index] == 0) order.push_back(index);
  }
  for (std::size_t next = 0; next < order.size(); ++next) {
    const Forest::Node& node = forest.nodes[order[next]];
    if (node.test == Test::Leaf) continue;
    for (const std::int64_t child : {node.if_true, node.if_false}) {
      if (--parents[child] == 0) order.push_back(child);
    }
  }
  require(std::ssize(order) == count, "a node of its trees leads back to itself");

  std::vector<Reach> reaches(count);
  for (const auto index : std::views::reverse(order)) {
    const Forest::Node& node = forest.nodes[index];
    Reach& reach = reaches[index];
    if (node.test == Test::Leaf) {
      for (const auto& [target, weight] : node.votes) reach.include(target);
      continue;
    }
    for (const std::int64_t child : {node.if_true, node.if_false}) {
      reach.levels = std::max(reach.levels, reaches[child].levels + 1);
      reach.include(reaches[child].target);
    }
  }
  return reaches;
}

/// Restates every test as `bound <= column`, which NaN fails. The columns are the features, then
/// their negatives, and then one for each set of members.
class Columns {
 public:
  struct Split {
    std::int64_t column = 0;
    double bound = kNan;
    bool holds_if_true = true;
  };

  Columns(const Forest& forest, DType dtype) : dtype_(dtype) {
    for (const Forest::Node& node : forest.nodes) {
      if (node.test != Test::Leaf) features_ = std::max(features_, node.feature + 1);
    }
  }

  Split split_for(const Forest::Node& node) {
    if (node.test == Test::Member || node.test == Test::NoMember) {
      // NaN is unequal to every member, so it passes a test for that in any case.
      const bool is_member = node.test == Test::Member;
      Reals members = node.values;
      std::erase_if(members, [](double x) { return std::isnan(x); });
      const Set set = {node.feature, is_member && node.nan_passes, std::move(members)};
      return {2 * features_ + sets_.try_emplace(set, sets_.size()).first->second, 1, is_member};
    }
    // Where NaN passes the test, its opposite is asked.
    const bool is_upward =
        (node.test == Test::AtLeast || node.test == Test::Above) != node.nan_passes;
    const bool is_strict =
        (node.test == Test::Below || node.test == Test::Above) != node.nan_passes;
    const double bound = is_upward ? node.values.at(0) : -node.values.at(0);
    return {node.feature + (is_upward ? 0 : features_), is_strict ? next_above(bound) : bound,
            !node.nan_passes};
  }

  const Value* of(Builder& b, const Value* x) const {
    const Size& given = x->shape()[1];
    require(!given.is_constant() || given.constant() >= features_,
            "its trees read the feature {}, but there are {}", features_ - 1, given);
    x = b.slice(x, 1, 0, features_);
    Values parts = {x, b.unary(ops::UnaryKind::Neg, x)};
    if (!sets_.empty()) parts.push_back(b.cast(memberships(b, x), dtype_));
    return b.concat(parts, 1);
  }

 private:
  using Set = std::tuple<std::int64_t, bool, Reals>;  // A feature, whether NaN is in, the members.

  /// Never a subnormal number, which some kernels take for 0.
  double next_above(double x) const {
    if (x == kInfinity) return kNan;
    if (dtype_ == DType::Float64) {
      return x == 0 ? std::numeric_limits<double>::min() : std::nextafter(x, kInfinity);
    }
    return x == 0 ? std::numeric_limits<float>::min()
                  : std::nextafter(static_cast<float>(x), static_cast<float>(kInfinity));
  }

  const Value* memberships(Builder& b, const Value* x) const {
    const std::int64_t count = std::ssize(sets_);
    std::int64_t width = 1;
    for (const auto& [set, number] : sets_) width = std::max(width, std::ssize(std::get<2>(set)));
    require(count * width <= kMostEntries, "its trees test for too many members");
    Dims features(count);
    Dims take_nan(count);
    Reals members(count * width, kNan);
    for (const auto& [set, number] : sets_) {
      features[number] = std::get<0>(set);
      take_nan[number] = std::get<1>(set) ? 1 : 0;
      std::ranges::copy(std::get<2>(set), members.begin() + number * width);
    }
    const Value* picked = b.call(ops::Gather{1}, {x, constant_of(b, features)});
    const Value* table = b.reshape(constant_of(b, members, dtype_), {count, width});
    const Value* is_listed =
        b.reduce(ReduceKind::Max, b.equal(b.unsqueeze(picked, {2}), table), {2});
    return b.select(b.unary(ops::UnaryKind::IsNan, picked), constant_of(b, take_nan, DType::Bool),
                    b.squeeze(is_listed, {2}));
  }

  DType dtype_;
  std::int64_t features_ = 0;
  std::map<Set, std::int64_t> sets_;
};

/// The nodes, such that the children of each lie side by side. A leaf leads to itself.
struct Slots {
  Dims columns;
  Reals bounds;
  Dims first_children;
  Dims leaves;  ///< The row of the votes, of which the first is empty.
  Reals votes;

  /// `roots` may have -1 for a tree with no votes. A row of votes is `width` wide.
  Slots(const Forest& forest, const Dims& roots, Columns& splitter, std::int64_t width,
        ReduceKind kind)
      : votes(width, neutral(kind)) {
    Dims held = roots;
    std::vector<std::int64_t> places(
        forest.nodes.size());  // Of a node's children, or of its votes.
    for (std::size_t slot = 0; slot < held.size(); ++slot) {
      const Forest::Node* node = held[slot] < 0 ? nullptr : &forest.nodes[held[slot]];
      const bool branches = node != nullptr && node->test != Test::Leaf;
      const Columns::Split split = branches ? splitter.split_for(*node) : Columns::Split();
      if (node != nullptr && places[held[slot]] == 0) {
        places[held[slot]] = branches ? std::ssize(held) : add_votes(*node, width, kind);
        if (branches) held.push_back(split.holds_if_true ? node->if_false : node->if_true);
        if (branches) held.push_back(split.holds_if_true ? node->if_true : node->if_false);
      }
      const std::int64_t place = node != nullptr ? places[held[slot]] : 0;
      add(split, branches ? place : static_cast<std::int64_t>(slot), branches ? 0 : place);
    }
    // With this, the tables alone show that no step leads beyond them, so none is checked.
    add({}, 0, 0);
  }

  static double neutral(ReduceKind kind) {
    return kind == ReduceKind::Sum ? 0 : kind == ReduceKind::Min ? kInfinity : -kInfinity;
  }

 private:
  void add(const Columns::Split& split, std::int64_t first_child, std::int64_t leaf) {
    columns.push_back(split.column);
    bounds.push_back(split.bound);
    first_children.push_back(first_child);
    leaves.push_back(leaf);
  }

  std::int64_t add_votes(const Forest::Node& leaf, std::int64_t width, ReduceKind kind) {
    const std::int64_t start = std::ssize(votes);
    require(start + width <= kMostEntries, "its trees have too many leaves for so many targets");
    votes.resize(start + width, neutral(kind));
    for (const auto& [target, weight] : leaf.votes) {
      double& vote = votes[start + target % width];
      vote = kind == ReduceKind::Sum   ? vote + weight
             : kind == ReduceKind::Min ? std::min(vote, weight)
                                       : std::max(vote, weight);
    }
    return start / width;
  }
};

/// If each tree votes for one target, as in boosting: as many trees for each, target by target.
Dims roots_by_target(const Forest& forest, const std::vector<Reach>& reaches) {
  std::vector<Dims> groups(forest.targets);
  std::size_t most = 0;
  for (const std::int64_t root : forest.roots) {
    const std::int64_t target = reaches[root].target;
    if (target == Reach::kManyTargets) return {};
    if (target == Reach::kNoTarget) continue;
    groups[target].push_back(root);
    most = std::max(most, groups[target].size());
  }
  if (most * groups.size() > 2 * forest.roots.size()) return {};
  Dims roots;
  for (Dims& group : groups) {
    group.resize(most, -1);
    roots.insert(roots.end(), group.begin(), group.end());
  }
  return roots;
}

void check(const Forest& forest) {
  const auto expect_below = [](std::int64_t x, std::int64_t end, std::string_view what) {
    require(x >= 0 && x < end, "its trees name the {} {}, which is not there", what, x);
  };
  require(forest.targets > 0 && forest.targets <= kMostEntries / 64, "it cannot have {} targets",
          forest.targets);
  require(!forest.roots.empty(), "it has no trees");
  for (const std::int64_t root : forest.roots) expect_below(root, std::ssize(forest.nodes), "node");
  for (const Forest::Node& node : forest.nodes) {
    for (const auto& [target, weight] : node.votes) expect_below(target, forest.targets, "target");
    if (node.test == Test::Leaf) continue;
    expect_below(node.feature, kMostEntries, "feature");
    expect_below(node.if_true, std::ssize(forest.nodes), "node");
    expect_below(node.if_false, std::ssize(forest.nodes), "node");
  }
}

}  // namespace

const Value* forest_scores(Builder& b, const Forest& forest, const Value* x, ReduceKind kind) {
  check(forest);
  const std::vector<Reach> reaches = reaches_of(forest);
  std::int64_t levels = 0;
  for (const std::int64_t root : forest.roots) levels = std::max(levels, reaches[root].levels);
  const Dims grouped = roots_by_target(forest, reaches);
  const Dims& roots = grouped.empty() ? forest.roots : grouped;
  const std::int64_t width = grouped.empty() ? forest.targets : 1;
  Columns splitter(forest, x->dtype());
  const Slots slots(forest, roots, splitter, width, kind);

  const auto at = [](Builder& s, const Value* table, const Value* index) {
    return s.call(ops::Gather{.wraps = false}, {table, index});
  };
  const Value* inputs = splitter.of(b, x);
  const Value* columns = constant_of(b, slots.columns, DType::Int32);
  const Value* bounds = constant_of(b, slots.bounds, x->dtype());
  const Value* first_children = constant_of(b, slots.first_children, DType::Int32);
  const ops::Step descend = [&](Builder& s, const Value* /*level*/, const Values& places) {
    const Value* input = s.call(ops::GatherElements{1, false}, {inputs, at(s, columns, places[0])});
    const Value* holds = s.less_equal(at(s, bounds, places[0]), input);
    return Values{s.add(at(s, first_children, places[0]), s.cast(holds, DType::Int32))};
  };
  const Size& samples = x->shape()[0];
  const std::int64_t trees = std::ssize(roots);
  const Value* starts = constant_of(b, axes_between(0, trees), DType::Int32);
  Values places = {b.broadcast(b.with_rank(starts, 2), {samples, trees})};
  if (levels > kMostUnrolledLevels) {
    places = ops::loop(b, levels, places, descend);
  } else {
    for (std::int64_t level = 0; level < levels; ++level) places = descend(b, nullptr, places);
  }

  const Value* table =
      b.reshape(constant_of(b, slots.votes, x->dtype()), {std::ssize(slots.votes) / width, width});
  const Value* votes = at(b, table, at(b, constant_of(b, slots.leaves, DType::Int32), places[0]));
  const std::int64_t groups = forest.targets / width;
  votes = b.reshape(votes, {samples, groups, trees / groups, width});
  const Value* scores = b.reshape(b.reduce(kind, votes, {2}), {samples, forest.targets});
  return kind == ReduceKind::Sum ? scores
                                 : b.select(b.equal(scores, Slots::neutral(kind)), 0, scores);
}

}  // namespace offramp::onnx::ml
