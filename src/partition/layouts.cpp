#include "partition/layouts.h"

#include <numeric>

namespace offramp {
namespace {

/// Sets of values that must have one layout, and what each is wanted in.
class Groups {
 public:
  struct Wishes {
    bool prefers_channels_last = false;
    bool needs_row_major = false;
  };

  explicit Groups(const Graph& graph) : parents_(graph.values().size()), wishes_(parents_.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  Wishes& of(const Value* value) { return wishes_[root(value)]; }

  void join(const Value* one, const Value* other) {
    const Wishes joining = of(one);
    parents_[root(one)] = root(other);
    of(other).prefers_channels_last |= joining.prefers_channels_last;
    of(other).needs_row_major |= joining.needs_row_major;
  }

 private:
  std::size_t root(const Value* value) {
    std::size_t member = value->number;
    for (; parents_[member] != member; member = parents_[member]) {
      parents_[member] = parents_[parents_[member]];
    }
    return member;
  }

  std::vector<std::size_t> parents_;
  std::vector<Wishes> wishes_;
};

}  // namespace

Layouts choose_layouts(const Placement& placement) {
  const Graph& graph = placement.graph();
  Groups groups(graph);
  for (const Value* input : graph.inputs()) groups.of(input).needs_row_major = true;
  for (const Output& output : graph.outputs()) groups.of(output.value).needs_row_major = true;

  for (const Node& node : graph.nodes()) {
    const LayoutRule rule = placement.backends()[placement.backend_of(node)]->layout_rule(node);
    Values touched = node.inputs;
    touched.insert(touched.end(), node.outputs.begin(), node.outputs.end());
    for (std::size_t index = 0; index < touched.size(); ++index) {
      const Value* value = touched[index];
      if (rule == LayoutRule::Uniform && product(value->shape()) == 1) continue;
      if (rule == LayoutRule::Uniform) groups.join(value, node.output());
      const bool is_data = index == 0 || index == node.inputs.size();
      const bool is_free = rule == LayoutRule::Uniform || (rule != LayoutRule::RowMajor && is_data);
      Groups::Wishes& wishes = groups.of(value);
      wishes.prefers_channels_last |= rule == LayoutRule::PrefersChannelsLast && is_data;
      wishes.needs_row_major |= !is_free || value->constant.has_value();
    }
  }

  Layouts layouts;
  for (const Value& value : graph.values()) {
    const auto [prefers_channels_last, needs_row_major] = groups.of(&value);
    if (prefers_channels_last && !needs_row_major) layouts[&value] = Layout::ChannelsLast;
  }
  return layouts;
}

}  // namespace offramp
