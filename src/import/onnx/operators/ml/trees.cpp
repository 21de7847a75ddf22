#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "import/onnx/operators/ml/forest.h"
#include "import/onnx/operators/ml/ml.h"
#include "tensor/elements.h"

namespace offramp::onnx::ml {
namespace {

using ops::ReduceKind;
using Test = Forest::Test;

// By the numbers that TreeEnsemble has for them.
constexpr auto kModes = std::to_array<std::pair<std::string_view, Test>>({
    {"BRANCH_LEQ", Test::AtMost},
    {"BRANCH_LT", Test::Below},
    {"BRANCH_GTE", Test::AtLeast},
    {"BRANCH_GT", Test::Above},
    {"BRANCH_EQ", Test::Member},
    {"BRANCH_NEQ", Test::NoMember},
    {"BRANCH_MEMBER", Test::Member},
    {"LEAF", Test::Leaf},
});
constexpr std::int64_t kListsMembers = 6;
constexpr std::array kAggregates = {"AVERAGE", "SUM", "MIN", "MAX"};
constexpr std::array kTransforms = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};

template <class List>
List of_length(List list, std::size_t length, std::string_view name) {
  require(list.size() == length, "{} has {} entries, and needs {}", name, list.size(), length);
  return list;
}

Dims integers_of(Site& node, const std::string& name, std::size_t length) {
  return of_length(node.get<Dims>(name), length, name);
}

template <class Table>
auto entry_of(const Table& table, std::int64_t number, std::string_view name) {
  require(number >= 0 && number < std::ssize(table), "{} cannot be {}", name, number);
  return table[number];
}

/// With what all versions state alike: the features, the thresholds and the way of NaN.
Forest with_splits(Site& node, const Reals& thresholds) {
  node.ignore("nodes_hitrates");
  node.ignore("nodes_hitrates_as_tensor");
  const Dims features = integers_of(node, "nodes_featureids", thresholds.size());
  Dims nan_passes = node.integers("nodes_missing_value_tracks_true", {});
  nan_passes.resize(thresholds.size());
  Forest forest;
  for (std::size_t index = 0; index < thresholds.size(); ++index) {
    forest.nodes.push_back({.feature = features[index],
                            .values = {thresholds[index]},
                            .nan_passes = nan_passes[index] != 0});
  }
  return forest;
}

/// Nodes go by the numbers of their trees and their own, and the first of a tree is its root.
/// `kind` begins the names of the attributes that list the votes.
Forest read_numbered(Site& node, const std::string& kind, std::int64_t targets) {
  Forest forest = with_splits(node, reals_of(node, "nodes_values"));
  forest.targets = targets;
  const std::size_t count = forest.nodes.size();
  const Dims trees = integers_of(node, "nodes_treeids", count);
  const Dims numbers = integers_of(node, "nodes_nodeids", count);
  std::map<std::int64_t, std::unordered_map<std::int64_t, std::int64_t>> places;
  for (std::int64_t index = 0; index < std::ssize(trees); ++index) {
    if (!places.contains(trees[index])) forest.roots.push_back(index);
    require(places[trees[index]].emplace(numbers[index], index).second,
            "its tree {} has the node {} twice", trees[index], numbers[index]);
  }
  const auto place_of = [&](std::int64_t tree, std::int64_t number) {
    const auto found = places[tree].find(number);
    require(found != places[tree].end(), "its tree {} has no node {}", tree, number);
    return found->second;
  };

  const auto modes =
      of_length(node.get<std::vector<std::string>>("nodes_modes"), count, "nodes_modes");
  const Dims if_true = integers_of(node, "nodes_truenodeids", count);
  const Dims if_false = integers_of(node, "nodes_falsenodeids", count);
  for (std::size_t index = 0; index < count; ++index) {
    const auto* mode =
        std::ranges::find(kModes, modes[index], &decltype(kModes)::value_type::first);
    require(mode != kModes.end(), "there is no mode {}", in_quotes(modes[index]));
    Forest::Node& own = forest.nodes[index];
    own.test = mode->second;
    if (own.test == Test::Leaf) continue;
    own.if_true = place_of(trees[index], if_true[index]);
    own.if_false = place_of(trees[index], if_false[index]);
  }

  const Reals weights = reals_of(node, kind + "_weights");
  const Dims voting_trees = integers_of(node, kind + "_treeids", weights.size());
  const Dims voters = integers_of(node, kind + "_nodeids", weights.size());
  const Dims chosen = integers_of(node, kind + "_ids", weights.size());
  for (std::size_t index = 0; index < weights.size(); ++index) {
    forest.nodes[place_of(voting_trees[index], voters[index])].votes.emplace_back(chosen[index],
                                                                                  weights[index]);
  }
  return forest;
}

/// Nodes and leaves go by their places in two lists.
Forest read_listed(Site& node) {
  Forest forest = with_splits(node, elements<double>(node.get<Tensor>("nodes_splits")));
  forest.targets = node.get<std::int64_t>("n_targets");
  forest.roots = node.get<Dims>("tree_roots");
  const std::size_t count = forest.nodes.size();
  const Dims modes =
      of_length(elements<std::int64_t>(node.get<Tensor>("nodes_modes")), count, "nodes_modes");
  const auto children = [&](const std::string& side) {
    Dims places = integers_of(node, fmt::format("nodes_{}nodeids", side), count);
    const Dims are_leaves = integers_of(node, fmt::format("nodes_{}leafs", side), count);
    for (std::size_t index = 0; index < count; ++index) {
      require(places[index] >= 0 && places[index] <= INT32_MAX, "there is no node {}",
              places[index]);
      if (are_leaves[index] != 0) places[index] += std::ssize(modes);
    }
    return places;
  };
  const Dims if_true = children("true");
  const Dims if_false = children("false");
  const auto listed = node.find<Tensor>("membership_values");
  const Reals members = listed ? elements<double>(*listed) : Reals();
  auto next = members.begin();
  for (std::size_t index = 0; index < count; ++index) {
    Forest::Node& own = forest.nodes[index];
    own.test = entry_of(std::span(kModes).first(kListsMembers + 1), modes[index], "a mode").second;
    own.if_true = if_true[index];
    own.if_false = if_false[index];
    if (modes[index] != kListsMembers) continue;
    const auto end = std::find_if(next, members.end(), [](double x) { return std::isnan(x); });
    own.values.assign(next, end);
    next = end == members.end() ? end : end + 1;
  }

  const Reals weights = elements<double>(node.get<Tensor>("leaf_weights"));
  const Dims chosen = integers_of(node, "leaf_targetids", weights.size());
  for (std::size_t index = 0; index < weights.size(); ++index) {
    forest.nodes.push_back({.votes = {{chosen[index], weights[index]}}});
  }
  return forest;
}

const Value* aggregated(Builder& b, const Site& node, const Forest& forest, std::string_view how) {
  require(std::ranges::count(kAggregates, how) > 0, "there is no aggregate_function {}",
          in_quotes(how));
  const bool is_double = node.input(0)->dtype() == DType::Float64;
  const Value* x = samples_of(b, node, is_double ? DType::Float64 : DType::Float32);
  const ReduceKind kind = how == "MIN"   ? ReduceKind::Min
                          : how == "MAX" ? ReduceKind::Max
                                         : ReduceKind::Sum;
  const Value* scores = forest_scores(b, forest, x, kind);
  return how == "AVERAGE" ? b.div(scores, static_cast<double>(forest.roots.size())) : scores;
}

const Value* with_base(Builder& b, const Value* scores, const Reals& base) {
  return base.empty() ? scores : b.add(scores, constant_of(b, base, scores->dtype()));
}

const Value* tree_ensemble(Builder& b, Site& node) {
  const char* how =
      entry_of(kAggregates, node.integer("aggregate_function", 1), "aggregate_function");
  const char* transform =
      entry_of(kTransforms, node.integer("post_transform", 0), "post_transform");
  const Value* scores = aggregated(b, node, read_listed(node), how);
  return b.cast(transformed(b, scores, transform), node.input(0)->dtype());
}

const Value* regressor(Builder& b, Site& node) {
  const Forest forest = read_numbered(node, "target", node.integer("n_targets", 1));
  const Value* scores = aggregated(b, node, forest, node.text("aggregate_function", "SUM"));
  scores = with_base(b, scores, reals_of(node, "base_values"));
  return b.cast(transformed(b, scores, node.text("post_transform", "NONE")), DType::Float32);
}

/// Of two classes, exporters give only the second one's score, under the number of the first.
Values classifier(Builder& b, Site& node) {
  const Dims labels = labels_of(node, "classlabels_int64s");
  const Reals base = reals_of(node, "base_values");
  const std::string transform = node.text("post_transform", "NONE");
  const auto voted = node.get<Dims>("class_ids");
  const bool has_one_vote = labels.size() == 2 && !voted.empty() &&
                            std::ranges::count(voted, voted[0]) == std::ssize(voted);
  const bool has_one_score = has_one_vote && voted[0] == 0 && base.size() < 2;
  const Forest forest = read_numbered(node, "class", has_one_score ? 1 : std::ssize(labels));
  const Value* scores = with_base(b, aggregated(b, node, forest, "SUM"), base);
  const bool is_probability =
      std::ranges::all_of(reals_of(node, "class_weights"), [](double x) { return x >= 0; });
  const Value* label = has_one_vote ? label_above(b, labels, b.slice(scores, 1, voted[0], 1),
                                                  is_probability ? 0.5 : 0)
                                    : best_label(b, labels, scores);
  scores = has_one_score ? of_both_classes(b, scores, is_probability, transform)
                         : transformed(b, scores, transform);
  return {label, b.cast(scores, DType::Float32)};
}

}  // namespace

void add_trees(Importers& table) {
  table.add("ai.onnx.ml.TreeEnsemble", tree_ensemble);
  table.add("ai.onnx.ml.TreeEnsembleClassifier", classifier);
  table.add("ai.onnx.ml.TreeEnsembleRegressor", regressor);
}

}  // namespace offramp::onnx::ml
