// Operators that make tensors from attributes and sizes.

#include <algorithm>

#include "import/onnx/importers.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

const Value* constant(Builder& b, Site& node) {
  if (auto tensor = node.find<Tensor>("value")) return b.constant(*std::move(tensor));
  if (const auto value = node.find<double>("value_float")) return b.scalar(*value, DType::Float32);
  if (const auto value = node.find<std::int64_t>("value_int")) return b.size(*value);
  if (const auto values = node.find<Dims>("value_ints")) return b.sizes(to_shape(*values));
  if (const auto values = node.find<std::vector<double>>("value_floats")) {
    return b.constant(make_tensor(DType::Float32, {std::ssize(*values)}, *values));
  }
  node.expect_all_attributes_read();
  fail("it has no value");
}

const Value* constant_of_shape(Builder& b, Site& node) {
  const std::optional<Tensor> value = node.find<Tensor>("value");
  const Value* fill = value ? b.constant(value->reshaped({})) : b.scalar(0, DType::Float32);
  return b.broadcast(fill, node.sizes(node.input(0)));
}

const Value* shape(Builder& b, Site& node) {
  const Shape& extents = node.input(0)->shape();
  const std::int64_t rank = std::ssize(extents);
  const auto position = [&](std::int64_t axis) {
    return extents.begin() + std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = position(node.integer("start", 0));
  return b.sizes(Shape(first, std::max(first, position(node.integer("end", rank)))));
}

const Value* range(Builder& b, Site& node) {
  node.ignore("stash_type");  // Narrow floats are always widened.
  const auto operand = [&](std::size_t index) {
    const Value* x = b.reshape(node.input(index), {});
    return is_float(x->dtype()) ? b.widen(x) : b.cast(x, DType::Int64);
  };
  const Value* start = operand(0);
  const Value* limit = operand(1);
  const Value* step = operand(2);
  const Value* rounded_up =
      b.unary(ops::UnaryKind::Neg, b.binary(ops::BinaryKind::FloorDiv, b.sub(start, limit), step));
  const Size count = node.size(b.max(b.cast(rounded_up, DType::Int64), 0));
  const Value* offsets = b.mul(b.cast(b.iota(count), start->dtype()), step);
  return b.cast(b.add(offsets, start), node.input(0)->dtype());
}

}  // namespace

void add_generators(Importers& table) {
  table.add("Constant", constant);
  table.add("ConstantOfShape", constant_of_shape);
  table.add("Range", range);
  table.add("Shape", shape);
  table.add("Size", [](Builder& b, Site& node) { return b.size(product(node.input(0)->shape())); });
}

}  // namespace offramp::onnx
