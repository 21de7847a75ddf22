#include "ops/movement.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"

namespace offramp::onednn {
namespace {

void add(const ops::Reshape& op, const Node& node, Planner& planner) {
  const View x = planner.view(node.input(0));
  planner.define(node.output(), reshaped(planner.plan(), x, planner.evaluate(op.shape)));
}

void add(const ops::Transpose& op, const Node& node, Planner& planner) {
  planner.define(node.output(), planner.view(node.input(0)).transposed(op.order));
}

void add(const ops::Broadcast& op, const Node& node, Planner& planner) {
  planner.define(node.output(), planner.view(node.input(0)).stretched(planner.evaluate(op.shape)));
}

void add(const ops::Slice& op, const Node& node, Planner& planner) {
  View part = planner.view(node.input(0));
  part.shape = planner.evaluate(op.shape);
  const Dims starts = planner.evaluate(op.starts);
  const Dims steps = planner.evaluate(op.steps);
  for (std::int64_t axis = 0; axis < part.rank(); ++axis) {
    part.offset += starts[axis] * part.strides[axis];
    if (part.shape[axis] > 1) part.strides[axis] *= steps[axis];
  }
  planner.define(node.output(), part);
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

void define_movement(Operators& table) {
  table.define<ops::Reshape>(gives_floats, add);
  table.define<ops::Transpose>(gives_floats, add);
  table.define<ops::Broadcast>(gives_floats, add);
  table.define<ops::Slice>(gives_floats, add);
  table.define<ops::Concat>(gives_floats, add);
}

}  // namespace offramp::onednn
