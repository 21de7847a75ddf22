#include "ops/movement.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"

namespace offramp::onednn {
namespace {

View sliced(const ops::Slice& op, View part, const Planner& planner) {
  part.shape = planner.evaluate(op.shape);
  const Dims starts = planner.evaluate(op.starts);
  const Dims steps = planner.evaluate(op.steps);
  for (std::int64_t axis = 0; axis < part.rank(); ++axis) {
    part.offset += starts[axis] * part.strides[axis];
    if (part.shape[axis] > 1) part.strides[axis] *= steps[axis];
  }
  return part;
}

template <class T>
Support check(const T& op, const Node& node) {
  return is_byte(node.output()->dtype()) ? accepted() : gives_floats(op, node);
}

template <class T>
void add_view(const T& /*op*/, const Node& node, Planner& planner) {
  const View x = planner.view(node.input(0));
  const std::optional<View> seen = viewed(node, x, planner);
  planner.define(node.output(),
                 seen ? *seen : reshaped(planner.plan(), x, planner.shape(node.output())));
}

// The result lies as its largest part does, unless that leaves the place of an axis open.
void add(const ops::Concat& op, const Node& node, Planner& planner) {
  std::vector<View> parts;
  for (const Value* input : node.inputs) parts.push_back(planner.view(input));
  const View& largest = *std::ranges::max_element(parts, {}, &View::count);
  const bool is_open = largest.shape[op.axis] == 1;
  const View whole = planner.plan().allocate(planner.shape(node.output()),
                                             is_open ? row_major(largest.rank()) : largest.order());
  View target = whole;
  for (const View& part : parts) {
    target.shape = part.shape;
    copy(planner.plan(), part, target);
    target.offset += part.shape[op.axis] * whole.strides[op.axis];
  }
  planner.define(node.output(), whole);
}

}  // namespace

std::optional<View> viewed(const Node& node, const View& x, const Planner& planner) {
  if (const auto* op = node.op.as<ops::Transpose>()) return x.transposed(op->order);
  if (const auto* op = node.op.as<ops::Slice>()) return sliced(*op, x, planner);
  const Dims shape = planner.shape(node.output());
  return node.op.as<ops::Broadcast>() ? x.stretched(shape) : x.reshaped(shape);
}

void define_movement(Operators& table) {
  table.define<ops::Reshape>(check, add_view);
  table.define<ops::Transpose>(check, add_view);
  table.define<ops::Broadcast>(check, add_view);
  table.define<ops::Slice>(check, add_view);
  table.define<ops::Concat>(check, add);
}

}  // namespace offramp::onednn
