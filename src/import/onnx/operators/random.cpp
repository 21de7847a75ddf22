#include "ops/random.h"

#include <bit>

#include "import/onnx/importers.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

ops::Dice dice_of(Builder& b, std::optional<double> seed) {
  return ops::Dice(b, {seed ? std::bit_cast<std::int64_t>(*seed) | 1 : 0});
}

ops::Dice dice_of(Builder& b, Site& node) { return dice_of(b, node.find<double>("seed")); }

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

bool is_constant_zero(const Value* x) {
  return x != nullptr && x->constant && elements<double>(x->constant->tensor) == std::vector{0.0};
}

Values dropout(Builder& b, Site& node) {
  node.ignore("ratio");
  const ops::Dice dice = dice_of(b, node.find<std::int64_t>("seed"));
  const Value* x = node.input(0);
  const Value* ratio = node.optional_input(1);
  const Value* training = node.optional_input(2);
  if (training == nullptr || is_constant_zero(training) || is_constant_zero(ratio)) {
    return {x, b.full(x->shape(), 1, node.opset() < 10 ? x->dtype() : DType::Bool)};
  }
  ratio = ratio != nullptr ? b.widen(b.reshape(ratio, {})) : b.scalar(0.5, DType::Float32);
  const Value* chance = b.select(b.reshape(training, {}), b.sub(1, ratio), 1);
  const Value* is_kept = dice.coins(x->shape(), chance);
  const Value* wide = b.widen(x);
  const Value* scaled = b.div(wide, b.cast(chance, wide->dtype()));
  return {b.cast(b.mul(scaled, b.cast(is_kept, wide->dtype())), x->dtype()), is_kept};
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
  table.add("Dropout", dropout);
  table.add("Multinomial", multinomial);
  table.add("RandomNormal", normal);
  table.add("RandomNormalLike", normal);
  table.add("RandomUniform", uniform);
  table.add("RandomUniformLike", uniform);
}

}  // namespace offramp::onnx
