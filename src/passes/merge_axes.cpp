#include "passes/merge_axes.h"

#include "ops/movement.h"

namespace offramp::passes {
namespace {

/// Whether an operator treats two axes as one, if only extents of 1 lie between them.
using Alike = std::function<bool(std::int64_t, std::int64_t)>;
using Groups = std::vector<Axes>;

/// The axes on which an operand or the result has an extent other than 1.
Axes proper_axes(const Node& node, const Shape& result) {
  Axes axes = axes_between(0, std::ssize(result));
  std::erase_if(axes, [&](std::int64_t axis) {
    const auto is_one = [axis](const Value* input) { return input->shape()[axis] == 1; };
    return std::ranges::all_of(node.inputs, is_one) &&
           (node.op.as<ops::Transpose>() || result[axis] == 1);
  });
  return axes;
}

/// Empty for an operator whose axes cannot be merged.
Alike rule_for(const Node& node, const Shape& result) {
  const auto both = [](auto holds) {
    return [holds](std::int64_t one, std::int64_t next) { return holds(one) && holds(next); };
  };
  const Shape& shape = node.input(0)->shape();
  if (const auto* op = node.op.as<ops::Transpose>()) {
    Axes order = op->order;
    std::erase_if(order, [&](std::int64_t axis) { return shape[axis] == 1; });
    return [order](std::int64_t one, std::int64_t next) {
      return !std::ranges::search(order, Axes{one, next}).empty();
    };
  }
  if (const auto* op = node.op.as<ops::Reduce>()) {
    return [op](std::int64_t one, std::int64_t next) {
      return std::ranges::count(op->axes, one) == std::ranges::count(op->axes, next);
    };
  }
  if (const auto* op = node.op.as<ops::Concat>()) {
    return both([op](std::int64_t axis) { return axis != op->axis; });
  }
  if (const auto* op = node.op.as<ops::Slice>()) {
    return both([op, &shape](std::int64_t axis) {
      return op->shape[axis] == shape[axis] && op->steps[axis] == 1;
    });
  }
  if (!ops::is_elementwise(node.op) && !node.op.as<ops::Broadcast>()) return nullptr;
  return [&node, &result](std::int64_t one, std::int64_t next) {
    return std::ranges::all_of(node.inputs, [&](const Value* input) {
      const Shape& own = input->shape();
      return (own[one] == 1 && own[next] == 1) ||
             (own[one] == result[one] && own[next] == result[next]);
    });
  };
}

Shape merged(const Shape& shape, const Groups& groups) {
  Shape result;
  for (const Axes& group : groups) {
    Size& extent = result.emplace_back(1);
    for (const std::int64_t axis : group) extent = extent * shape[axis];
  }
  return result;
}

/// The numbers of the groups that begin with these axes.
Axes renumbered(const Axes& axes, const Groups& groups) {
  Axes result;
  for (const std::int64_t axis : axes) {
    const auto found = std::ranges::find(groups, axis, [](const Axes& group) { return group[0]; });
    if (found != groups.end()) result.push_back(found - groups.begin());
  }
  return result;
}

const Value* apply_merged(Builder& b, const Op& op, const Values& inputs, const Shape& result,
                          const Groups& groups) {
  if (const auto* transpose = op.as<ops::Transpose>()) {
    return b.transpose(inputs[0], renumbered(transpose->order, groups));
  }
  if (const auto* reduce = op.as<ops::Reduce>()) {
    return b.reduce(reduce->kind, inputs[0], renumbered(reduce->axes, groups));
  }
  if (const auto* concat = op.as<ops::Concat>()) {
    return inputs.size() == 1 ? inputs[0] : b.concat(inputs, renumbered({concat->axis}, groups)[0]);
  }
  if (const auto* slice = op.as<ops::Slice>()) {
    ops::Slice smaller = {{}, merged(result, groups), {}};
    for (const Axes& group : groups) {
      smaller.starts.push_back(slice->starts[group[0]]);
      smaller.steps.push_back(slice->steps[group[0]]);
    }
    return b.call(std::move(smaller), inputs);
  }
  if (op.as<ops::Broadcast>()) return b.broadcast(inputs[0], merged(result, groups));
  return b.apply(op, inputs)[0];
}

}  // namespace

std::optional<Values> merge_axes(Builder& builder, const Node& node) {
  if (node.inputs.empty() || node.input(0)->rank() <= kMaxPortableRank) return std::nullopt;
  Operands operands(types_of(node.inputs), node.bodies, builder.symbols());
  const Types results = node.op.infer(operands);
  if (results.size() != 1) return std::nullopt;
  const Shape& result = results[0].shape;
  const Alike alike = rule_for(node, result);
  if (!alike) return std::nullopt;

  Groups groups;
  for (const std::int64_t axis : proper_axes(node, result)) {
    if (groups.empty() || !alike(groups.back().back(), axis)) groups.emplace_back();
    groups.back().push_back(axis);
  }
  if (std::ssize(groups) > kMaxPortableRank) return std::nullopt;
  Values inputs;
  for (const Value* input : node.inputs) {
    inputs.push_back(builder.reshape(input, merged(input->shape(), groups)));
  }
  return Values{builder.reshape(apply_merged(builder, node.op, inputs, result, groups), result)};
}

}  // namespace offramp::passes
