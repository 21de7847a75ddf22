#include "ops/selection.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

/// The first input and the axis to work along. Without an axis, the input is flattened.
std::pair<const Value*, std::int64_t> input_and_axis(Builder& b, Site& node) {
  const Value* x = node.input(0);
  if (const auto axis = node.find<std::int64_t>("axis")) return {x, to_axis(*axis, x->rank())};
  return {b.reshape(x, {product(x->shape())}), 0};
}

const Value* nonzero(Builder& b, Site& node) {
  return b.transpose(ops::nonzero(b, node.input(0)), {1, 0});
}

const Value* compress(Builder& b, Site& node) {
  const auto [x, axis] = input_and_axis(b, node);
  return ops::compress(b, x, node.input(1), axis);
}

Values unique(Builder& b, Site& node) {
  const auto [x, axis] = input_and_axis(b, node);
  return ops::unique(b, x, axis, node.flag("sorted", true));
}

const Value* corners_of(Builder& b, const Value* centred_boxes) {
  const Value* centre = b.slice(centred_boxes, 2, 0, 2);
  const Value* reach = b.mul(b.slice(centred_boxes, 2, 2, 2), 0.5);
  return b.concat({b.sub(centre, reach), b.add(centre, reach)}, 2);
}

const Value* non_max_suppression(Builder& b, Site& node) {
  const Value* boxes = node.input(0);
  const Value* scores = node.input(1);
  require(boxes->rank() == 3, "the boxes must have rank 3, but are {}", boxes->type);
  b.symbols().unify(boxes->shape()[2], 4, "the number of a box's coordinates and four");
  if (node.flag("center_point_box")) boxes = corners_of(b, boxes);
  const auto setting = [&](std::size_t index, DType dtype) {
    const Value* given = node.optional_input(index);
    return given != nullptr ? b.reshape(given, {}) : b.scalar(0, dtype);
  };
  Values inputs = {boxes, scores, setting(2, DType::Int64), setting(3, DType::Float32)};
  if (node.optional_input(4) != nullptr) inputs.push_back(setting(4, DType::Float32));
  const NewSize count = ops::new_count(b, "boxes", product(scores->shape()));
  return b.call(ops::NonMaxSuppression{count}, inputs);
}

}  // namespace

void add_selection(Importers& table) {
  table.add("Compress", compress);
  table.add("NonMaxSuppression", non_max_suppression);
  table.add("NonZero", nonzero);
  table.add("Unique", unique);
}

}  // namespace offramp::onnx
