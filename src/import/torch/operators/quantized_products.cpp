// The kernels that torchao calls, and the operators in which the Python package restates others.
// `passes/packed_weights` keeps their weights packed.

#include "import/torch/operators/quantized_products.h"

#include "import/torch/operators/operands.h"
#include "ops/quantization.h"

namespace offramp::torch {
namespace {

/// Codes as float32. No constant is folded through this.
const Value* unscaled(Builder& b, const Value* codes) {
  return b.call(ops::Dequantize(), {codes, b.scalar(1, DType::Float32)});
}

const Value* split(Builder& b, const Value* bytes, DType kind) {
  if (bytes->dtype() != DType::UInt8) bytes = b.call(ops::BitCast{DType::UInt8}, {bytes});
  return unscaled(b, b.call(ops::SplitBytes{kind}, {bytes}));
}

/// A product of float8, with a scale for each operand, or for each of its rows or columns.
const Value* scaled_product(Builder& b, Call& call) {
  // PyTorch does not apply `scale_result` either.
  for (const char* name : {"out_dtype", "scale_result", "use_fast_accum"}) call.ignore(name);
  const Value* left = of_rank(call.tensor("self"), 2, "the left operand");
  const Value* right = of_rank(call.tensor("mat2"), 2, "the right operand");
  const auto scale = [&](const std::string& name, const Shape& shape) {
    const Value* x = call.tensor(name);
    require(x->dtype() == DType::Float32 &&
                (product(x->shape()) == 1 || product(x->shape()) == product(shape)),
            "{} must hold a float32 for the whole operand, or for each row or column", name);
    return b.reshape(x, product(x->shape()) == 1 ? Shape{1, 1} : shape);
  };
  const Value* sums = b.matmul(unscaled(b, left), b.cast(right, DType::Float32));
  const Value* y = b.mul(sums, scale("scale_b", {1, right->shape()[1]}));
  y = b.mul(y, scale("scale_a", {left->shape()[0], 1}));
  if (const Value* bias = call.optional_tensor("bias")) y = b.add(y, b.cast(bias, y->dtype()));
  return b.cast(y, call.result_dtype());
}

const Value* product_by_bytes(Builder& b, Call& call) {
  const Value* codes = of_rank(call.tensor("mat2"), 2, "the weights");
  const Value* weights = b.call(ops::Dequantize(), {codes, typed(b, call, "scales")});
  return b.matmul(typed(b, call, "self"), b.swap_axes(weights, 0, 1));
}

/// `x` times the transpose of codes * scales + offsets, whose tables are [groups, columns].
const Value* product_by_groups(Builder& b, const Value* x, const Value* codes, const Value* scales,
                               const Value* offsets) {
  const Shape& shape = of_rank(codes, 2, "the weights")->shape();
  const Size groups = of_rank(scales, 2, "the scales")->shape()[0];
  require(groups != 0, "it has no scales");
  const auto for_groups = [&](const Value* table) {
    return b.unsqueeze(b.swap_axes(b.widen(of_rank(table, 2, "a table")), 0, 1), {2});
  };
  const Value* grouped = b.reshape(codes, {shape[0], groups, floor_div(shape[1], groups)});
  const Value* weights = b.add(b.mul(grouped, for_groups(scales)), for_groups(offsets));
  return b.matmul(x, b.swap_axes(b.cast(b.reshape(weights, shape), x->dtype()), 0, 1));
}

/// `_weight_int4pack_mm`, with its codes in rows.
const Value* int4_linear(Builder& b, Call& call) {
  call.ignore("group_size");
  const Value* table = of_rank(call.tensor("table"), 3, "the table");
  const auto part = [&](std::int64_t index) { return b.squeeze(b.slice(table, 2, index, 1), {2}); };
  const Value* codes = b.sub(split(b, call.tensor("codes"), DType::UInt4), 8);
  return product_by_groups(b, call.self(), codes, part(0), part(1));
}

const Value* rowwise_int4(Builder& b, Call& call) {
  const Value* codes = split(b, call.tensor("W"), DType::Int4);
  return product_by_groups(b, call.tensor("X"), codes, call.tensor("w_scale_group"),
                           call.tensor("w_zero_group"));
}

}  // namespace

void add_quantized_products(Importers& table) {
  table.add("_scaled_mm", scaled_product);
  table.add("_weight_int8pack_mm", product_by_bytes);
  table.add("mslk::bf16i4bf16_rowwise", rowwise_int4);
  table.add("offramp::decode", [](Builder& b, Call& call) {
    return split(b, call.tensor("codes"), parse_dtype(call.text("kind")));
  });
  table.add("offramp::int4_linear", int4_linear);
}

}  // namespace offramp::torch
