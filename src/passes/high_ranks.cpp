// TensorRT takes at most 8 axes. A node with more runs between reshapes that merge the axes it
// treats alike. Reshapes that then meet are merged too, so the high rank is never seen.

#include <algorithm>

#include "backends/tensorrt/converters.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

using tensorrt::kMaxRank;

/// Axes that become one.
using Runs = std::vector<Axes>;

/// What a node does with an axis. Neighbours with one role merge, unless it is `kAlone`.
using Role = std::function<std::int64_t(std::int64_t axis)>;
constexpr std::int64_t kAlone = -1;

/// Axes of extent 1 are left out, unless they stand alone.
Runs runs_of(const Shape& shape, const Role& role) {
  Runs runs;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (role(axis) != kAlone && shape[axis] == 1) continue;
    if (runs.empty() || role(axis) == kAlone || role(axis) != role(runs.back().back())) {
      runs.emplace_back();
    }
    runs.back().push_back(axis);
  }
  return runs;
}

Shape merged(const Shape& shape, const Runs& runs) {
  Shape result;
  for (const Axes& run : runs) {
    Size& extent = result.emplace_back(1);
    for (const std::int64_t axis : run) extent = extent * shape[axis];
  }
  return result;
}

Values merged(Builder& b, Values values, const Runs& runs) {
  for (const Value*& value : values) value = b.reshape(value, merged(value->shape(), runs));
  return values;
}

std::int64_t run_with(const Runs& runs, std::int64_t axis) {
  return std::ranges::find(runs, axis, [](const Axes& run) { return run[0]; }) - runs.begin();
}

const Value* transposed(Builder& b, const Value* x, const Axes& order) {
  Runs runs;
  for (const std::int64_t axis : order) {
    if (runs.empty() || runs.back().back() + 1 != axis) runs.emplace_back();
    runs.back().push_back(axis);
  }
  if (std::ssize(runs) <= kMaxRank) {
    Runs sorted = runs;
    std::ranges::sort(sorted);
    Axes steps;
    for (const Axes& run : runs) steps.push_back(run_with(sorted, run[0]));
    return b.reshape(b.transpose(merged(b, {x}, sorted)[0], steps), permuted(x->shape(), order));
  }
  // Three runs and the gaps around them make seven axes, and are one run once they are in front.
  Axes first = order;
  std::sort(std::ranges::find(first, runs[3][0]), first.end());
  return transposed(b, transposed(b, x, first), permuted(inverse_order(first), order));
}

const Value* gathered(Builder& b, const ops::Gather& op, const Values& in) {
  const std::span shape = in[0]->shape();
  const Shape around = {product(shape.first(op.axis)), shape[op.axis],
                        product(shape.subspan(op.axis + 1))};
  const Value* indices = b.reshape(in[1], {product(in[1]->shape())});
  return b.call(ops::Gather{1, op.wraps}, {b.reshape(in[0], around), indices});
}

const Value* sliced(Builder& b, const ops::Slice& op, const Value* x) {
  const Runs runs = runs_of(x->shape(), [&](std::int64_t axis) {
    return op.shape[axis] == x->shape()[axis] && op.steps[axis] == 1 ? 0 : kAlone;
  });
  ops::Slice folded = {{}, merged(op.shape, runs), merged(op.steps, runs)};
  for (const Axes& run : runs) folded.starts.push_back(op.starts[run[0]]);
  return b.call(folded, merged(b, {x}, runs));
}

const Value* reduced(Builder& b, const ops::Reduce& op, const Value* x) {
  const Role is_reduced = [&](std::int64_t axis) { return std::ranges::count(op.axes, axis); };
  const Runs runs = runs_of(x->shape(), is_reduced);
  Axes axes;
  for (const Axes& run : runs) {
    if (is_reduced(run[0]) != 0) axes.push_back(run_with(runs, run[0]));
  }
  return b.reduce(op.kind, merged(b, {x}, runs)[0], axes);
}

template <class Op>
const Value* along_one_axis(Builder& b, Op op, const Values& in, const Shape& result) {
  const Runs runs =
      runs_of(result, [&](std::int64_t axis) { return axis == op.axis ? kAlone : 0; });
  op.axis = run_with(runs, op.axis);
  return b.call(op, merged(b, in, runs));
}

/// The node's result in some shape, or null if the node is of a kind that is not folded.
const Value* folded(Builder& b, const Node& node, const Shape& result) {
  const Values& in = node.inputs;
  const auto stretched_operands = [&](std::int64_t axis) {
    std::int64_t mask = 0;
    for (const Value* input : in) mask = 2 * mask + (input->shape()[axis] == 1 ? 1 : 0);
    return mask;
  };
  if (node.op.facts().is_elementwise) {
    return b.apply(node.op, merged(b, in, runs_of(result, stretched_operands)))[0];
  }
  if (node.op.as<ops::MatMul>()) {
    const Runs runs = runs_of(result, [&](std::int64_t axis) {
      return axis + 2 >= std::ssize(result) ? kAlone : stretched_operands(axis);
    });
    return b.apply(node.op, merged(b, in, runs))[0];
  }
  if (node.op.as<ops::Broadcast>()) {
    const Runs runs = runs_of(result, [&](std::int64_t axis) {
      const Size& extent = in[0]->shape()[axis];
      return extent == 1 || extent == result[axis] ? stretched_operands(axis) : kAlone;
    });
    return b.broadcast(merged(b, in, runs)[0], merged(result, runs));
  }
  if (const auto* op = node.op.as<ops::Concat>()) return along_one_axis(b, *op, in, result);
  if (const auto* op = node.op.as<ops::Softmax>()) return along_one_axis(b, *op, in, result);
  if (const auto* op = node.op.as<ops::Gather>()) return gathered(b, *op, in);
  if (const auto* op = node.op.as<ops::Reduce>()) return reduced(b, *op, in[0]);
  if (const auto* op = node.op.as<ops::Slice>()) return sliced(b, *op, in[0]);
  if (const auto* op = node.op.as<ops::Transpose>()) return transposed(b, in[0], op->order);
  return nullptr;
}

std::optional<Values> fold_rank(Builder& b, const Node& node, const Node& original) {
  if (original.outputs.size() != 1 || !has_high_rank(original)) return std::nullopt;
  const Shape& shape = original.output()->shape();
  const Value* result = folded(b, node, shape);
  if (result == nullptr) return std::nullopt;
  return Values{b.reshape(result, shape)};
}

}  // namespace

bool has_high_rank(const Node& node) {
  const auto is_high = [](const Value* value) { return value->rank() > kMaxRank; };
  return std::ranges::any_of(node.inputs, is_high) || std::ranges::any_of(node.outputs, is_high);
}

Graph fold_high_ranks(const Graph& graph) {
  return rewrite(graph, Rewrite{[](const Graph&) { return fold_rank; }});
}

}  // namespace offramp::passes
