#include "ops/random.h"

#include <bit>

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

ops::Dice dice_of(Builder& b, Site& node) {
  const std::optional<double> seed = node.find<double>("seed");
  return ops::Dice(b, {seed ? std::bit_cast<std::int64_t>(*seed) | 1 : 0});
}

DType dtype_of(Site& node, DType fallback) {
  const std::optional<std::int64_t> code = node.find<std::int64_t>("dtype");
  return code ? to_dtype(*code) : fallback;
}

/// That of the attributes, or of the input if the operator has one.
Type result_type(Site& node) {
  const Type type = node.input_count() > 0
                        ? node.input(0)->type
                        : Type{DType::Float32, to_shape(node.get<Dims>("shape"))};
  const DType dtype = dtype_of(node, type.dtype);
  require(is_float(dtype), "it draws floats, and not {}", dtype);
  return {dtype, type.shape};
}

const Value* uniform(Builder& b, Site& node) {
  const auto [dtype, shape] = result_type(node);
  return dice_of(b, node).uniform(shape, node.real("low", 0), node.real("high", 1), dtype);
}

const Value* normal(Builder& b, Site& node) {
  const auto [dtype, shape] = result_type(node);
  const Value* x = dice_of(b, node).draw(ops::Distribution::Normal, shape, dtype);
  return b.cast(b.add(b.mul(x, node.real("scale", 1)), node.real("mean", 0)), dtype);
}

const Value* bernoulli(Builder& b, Site& node) {
  const Value* x = node.input(0);
  return b.cast(dice_of(b, node).coins(x->shape(), x), dtype_of(node, x->dtype()));
}

const Value* multinomial(Builder& b, Site& node) {
  const Value* logits = b.widen(node.input(0));
  require(logits->rank() == 2, "its input must be a matrix, but is {}", logits->type);
  const Value* lowered = b.sub(logits, b.reduce(ops::ReduceKind::Max, logits, {1}));
  const Value* weights = b.unary(ops::UnaryKind::Exp, lowered);
  const Value* drawn = dice_of(b, node).columns(weights, node.integer("sample_size", 1));
  return b.cast(drawn, dtype_of(node, DType::Int32));
}

}  // namespace

void add_random(Importers& table) {
  table.add("Bernoulli", bernoulli);
  table.add("Multinomial", multinomial);
  table.add("RandomNormal", normal);
  table.add("RandomNormalLike", normal);
  table.add("RandomUniform", uniform);
  table.add("RandomUniformLike", uniform);
}

}  // namespace offramp::onnx
