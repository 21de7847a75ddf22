#include "passes/rows/rules.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "passes/patterns.h"
#include "passes/rows/row_numbers.h"

namespace offramp::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

using Premises = std::optional<Claims>;

/// A node, and where its result must have rows.
struct Goal {
  const Node& node;
  RowAxis rows;
  const Batch& batch;

  RowAxis on(std::int64_t axis) const { return {axis, rows.inner}; }

  /// An operand has its rows where the result does, unless it stretches along them.
  Claim aligned(const Value* operand) const {
    return operand->shape()[rows.axis] == 1 ? Claim{operand} : Claim{operand, rows};
  }

  /// The first `count` operands are aligned, and the rest shared.
  Premises first(std::size_t count, bool keeps_apart = true) const {
    if (!keeps_apart) return std::nullopt;
    Claims claims;
    for (const Value* input : node.inputs) {
      claims.push_back(claims.size() < count ? aligned(input) : Claim{input});
    }
    return claims;
  }

  Premises all(bool keeps_apart = true) const { return first(node.inputs.size(), keeps_apart); }
};

/// For an operator that has no rule of its own.
Premises along_batch_axis(const Goal& goal) {
  const Node& node = goal.node;
  if (!node.op.is_batch_axis(goal.rows.axis, node.output()->rank())) return std::nullopt;
  Claims claims;
  for (const Value* input : node.inputs) {
    const Role role = node.op.role(claims.size());
    const bool has_rows = role != Role::Weight && role != Role::Setting && input->rank() > 0;
    claims.push_back(has_rows ? goal.aligned(input) : Claim{input});
  }
  return claims;
}

Premises rule(const ScatterElements& op, const Goal& goal) {
  const auto is_as_long = [&](const Value* input) {
    return input->shape()[goal.rows.axis] == goal.node.output()->shape()[goal.rows.axis];
  };
  return goal.all(goal.rows.axis != op.axis && std::ranges::all_of(goal.node.inputs, is_as_long));
}

Premises rule(const MatMul& /*op*/, const Goal& goal) {
  if (goal.rows.axis < goal.node.output()->rank() - 2) return goal.all();
  const bool is_left = goal.rows.axis == goal.node.output()->rank() - 2;
  return Claims{{goal.node.input(is_left ? 0 : 1), goal.rows}, {goal.node.input(is_left ? 1 : 0)}};
}

Premises rule(const Reshape& op, const Goal& goal) {
  const auto stride_of = [](const Shape& shape, std::int64_t axis) {
    return product(std::span(shape).subspan(axis + 1));
  };
  const Value* x = goal.node.input(0);
  const Size stride = goal.rows.inner * stride_of(op.shape, goal.rows.axis);
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    const std::optional<Size> inner = goal.batch.quotient(stride, stride_of(x->shape(), axis));
    if (!inner) continue;
    const Claim claim = {x, RowAxis{axis, *inner}};
    if (goal.batch.fits(claim)) return Claims{claim};
  }
  return std::nullopt;
}

Premises rule(const Transpose& op, const Goal& goal) {
  return Claims{{goal.node.input(0), goal.on(op.order[goal.rows.axis])}};
}

Premises rule(const Slice& op, const Goal& goal) {
  Shape starts = op.starts;
  const Size period = goal.batch.rows() * goal.rows.inner;
  const Size skipped = std::exchange(starts[goal.rows.axis], 0);
  const auto is_fixed = [&](const Size& size) { return goal.batch.is_fixed(size); };
  return goal.all(op.steps[goal.rows.axis] == 1 && goal.batch.quotient(skipped, period) &&
                  std::ranges::all_of(starts, is_fixed) && std::ranges::all_of(op.steps, is_fixed));
}

// Along the rows' own axis each part must be whole batches, as `Batch::fits` then demands.
Premises rule(const Concat& /*op*/, const Goal& goal) {
  Claims claims;
  for (const Value* part : goal.node.inputs) claims.push_back({part, goal.rows});
  return claims;
}

/// The data and the indices of a gather or a scatter in which each row picks by its own indices.
/// The data has rows if some coordinate is sure to stay within the row that picks.
struct Picking {
  Claims of_indices;
  std::optional<RowAxis> in_data;
};

Picking picking(const Value* data, std::int64_t first_axis, const Value* indices,
                bool has_coordinates, const RowAxis& rows, const Batch& batch) {
  const auto own = find_own_coordinate({indices, rows}, has_coordinates,
                                       std::span(data->shape()).subspan(first_axis), batch);
  if (!own) return {{{indices, rows}}, std::nullopt};
  return {own->others, RowAxis{first_axis + own->place.axis, own->place.inner}};
}

/// For a result whose axes are the data's before `first_axis`, then those of the indices from
/// `index_axis` on, and then the data's last.
Premises gathered(const Goal& goal, std::int64_t first_axis, std::int64_t index_axis,
                  bool has_coordinates) {
  const Value* data = goal.node.input(0);
  const Value* indices = goal.node.input(1);
  const std::int64_t count = indices->rank() - index_axis - (has_coordinates ? 1 : 0);
  const std::int64_t axis = goal.rows.axis;
  if (axis >= first_axis + count) {
    return Claims{{data, goal.on(axis - goal.node.output()->rank() + data->rank())}, {indices}};
  }
  if (axis < first_axis) return goal.first(axis < index_axis ? 2 : 1);
  auto [claims, in_data] = picking(data, first_axis, indices, has_coordinates,
                                   goal.on(axis - first_axis + index_axis), goal.batch);
  claims.push_back({data, in_data});
  return claims;
}

Premises rule(const Gather& op, const Goal& goal) { return gathered(goal, op.axis, 0, false); }

Premises rule(const GatherNd& op, const Goal& goal) {
  return gathered(goal, op.batch_axes, op.batch_axes, true);
}

Premises rule(const GatherElements& op, const Goal& goal) {
  const Value* data = goal.node.input(0);
  return Claims{goal.rows.axis == op.axis ? Claim{data} : Claim{data, goal.rows},
                {goal.node.input(1), goal.rows}};
}

Premises rule(const ScatterNd& /*op*/, const Goal& goal) {
  const Value* data = goal.node.input(0);
  const Value* indices = goal.node.input(1);
  const Value* updates = goal.node.input(2);
  if (goal.rows.axis >= indices->shape().back().constant()) {
    const RowAxis moved = goal.on(goal.rows.axis - data->rank() + updates->rank());
    return Claims{{data, goal.rows}, {indices}, {updates, moved}};
  }
  for (std::int64_t axis = 0; axis + 1 < indices->rank(); ++axis) {
    const RowAxis rows = {axis};
    auto [claims, in_data] = picking(data, 0, indices, true, rows, goal.batch);
    if (in_data != goal.rows) continue;
    claims.insert(claims.end(), {{data, goal.rows}, {updates, rows}});
    return claims;
  }
  return std::nullopt;
}

// A row must not pass among others where it would fail alone, so the condition counts too.
Premises rule(const Expect& /*op*/, const Goal& goal) {
  const Value* condition = goal.node.input(1);
  while (const Node* node = condition->producer) {
    if (!is_one_of<Reshape>(*node) && !is<Reduce>(*node, ReduceKind::Min)) break;
    condition = node->input(0);
  }
  Claims claims = {{goal.node.input(0), goal.rows}, {condition}};
  for (std::int64_t axis = condition->rank(); axis-- > 0;) {
    const auto inner = goal.batch.quotient(condition->shape()[axis], goal.batch.rows());
    if (inner) claims[1].rows = {axis, *inner};
  }
  return claims;
}

using Rules = std::map<std::string_view, Premises (*)(const Goal&)>;

template <class... Ops>
Rules rules_of() {
  return {{Ops::name, [](const Goal& goal) { return rule(*goal.node.op.as<Ops>(), goal); }}...};
}

const Rules& rules() {
  static const Rules table = rules_of<Reshape, Transpose, Slice, Concat, Gather, GatherElements,
                                      GatherNd, ScatterElements, ScatterNd, MatMul, Expect>();
  return table;
}

bool has_fixed_fields(const Node& node, const Batch& batch) {
  bool are_fixed = true;
  node.op.read_sizes({.used = [&](const Size& size) { are_fixed &= batch.is_fixed(size); }});
  return are_fixed;
}

}  // namespace

std::optional<Claims> premises(const Claim& result, const Batch& batch) {
  const Node& node = *result.value->producer;
  const bool holds_its_shape = result.rows && node.op.facts().is_view;
  if (node.op.as<Opaque>() || !(holds_its_shape || has_fixed_fields(node, batch))) {
    return std::nullopt;
  }
  const Goal goal = {node, result.rows.value_or(RowAxis()), batch};
  if (!result.rows) return goal.first(0);
  const auto own = rules().find(node.op.name());
  return own != rules().end() ? own->second(goal) : along_batch_axis(goal);
}

}  // namespace offramp::passes
