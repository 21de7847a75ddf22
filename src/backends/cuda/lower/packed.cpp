#include "backends/cuda/lower/packed.h"

#include <bit>

#include "backends/cuda/codegen/index.h"
#include "backends/cuda/lower/operators.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"

namespace offramp::cuda {
namespace {

using ops::PackedWeights;

std::int64_t depth_of(const PackedWeights& weights) {
  return weights.codes->shape().end()[weights.is_transposed ? -2 : -1].constant();
}

const void* memory_of(const Value* constant) { return constant->constant.value().tensor.data(); }

/// Whether the matrix units of the target get them.
bool is_tiled(const PackedWeights& weights, const Target& target) {
  constexpr std::int64_t kSmallestBlock = 16;
  const std::int64_t block = weights.block_size;
  const bool has_even_blocks =
      block >= kSmallestBlock && std::has_single_bit(static_cast<std::uint64_t>(block));
  return target.arch().has_mma && is_half(weights.scales->dtype()) &&
         (has_even_blocks || block == depth_of(weights)) &&
         depth_of(weights) % product(piece_of(weights.codes->dtype())).constant() == 0 &&
         (weights.zero_points == nullptr || is_integer(weights.codes->dtype()));
}

/// [columns, depth] to the codes of a tiled `Unpack`.
const Value* tiled_codes(Builder& b, const Value* codes) {
  Shape shape = piece_of(codes->dtype());
  shape.insert(shape.begin(), {codes->shape()[0], floor_div(codes->shape()[1], product(shape))});
  return b.transpose(b.reshape(codes, shape), {0, 1, 3, 4, 2});
}

/// [columns, blocks] to its scales or zero points.
const Value* tiled_table(Builder& b, const Value* table) {
  const Size chunks = ceil_div(table->shape()[0], kChunk);
  const Size missing = chunks * kChunk - table->shape()[0];
  if (missing != 0) table = ops::pad(b, table, {0, 0}, {missing, 0});
  return b.swap_axes(b.reshape(table, {chunks, kChunk, table->shape()[1]}), 1, 2);
}

/// [columns, depth], with the columns of all experts one after another.
const Value* unpacked(Builder& b, const PackedWeights& weights, std::int64_t half,
                      const Copies& copy_of, const Target& target) {
  const std::int64_t depth = depth_of(weights);
  const Size columns = floor_div(product(weights.codes->shape()), depth);
  const auto by_column = [&](const Value* given) {
    const Size length = floor_div(product(given->shape()), columns);
    const Value* x = copy_of(given);
    if (weights.is_transposed && x->rank() > 1) x = b.swap_axes(x, x->rank() - 2, x->rank() - 1);
    return interleaved(b, b.reshape(x, {columns, length}), 0, half);
  };
  const Unpack op = {
      {columns, depth}, weights.block_size, is_tiled(weights, target), weights.levels};
  Values operands = {by_column(weights.codes), by_column(weights.scales)};
  if (weights.zero_points != nullptr) operands.push_back(by_column(weights.zero_points));
  if (op.is_tiled) {
    operands[0] = tiled_codes(b, operands[0]);
    operands[1] = tiled_table(b, operands[1]);
    if (weights.zero_points != nullptr) {
      const DType byte = is_signed_integer(operands[2]->dtype()) ? DType::Int8 : DType::UInt8;
      operands[2] = tiled_table(b, b.cast(operands[2], byte));
    }
  }
  return b.apply(private_op(op), operands)[0];
}

}  // namespace

Support check_packed(const Node& layer, const Target& target) {
  const std::optional<PackedWeights> weights = ops::find_packed_weights(layer);
  if (!weights) {
    return declined(
        "it keeps weights packed only with a scale for each column, or for each whole "
        "block along a product's depth");
  }
  if (target.multiplies_bytes && ops::find_dequantized(layer.input(0)) &&
      weights->block_size == depth_of(*weights) && bit_width(weights->codes->dtype()) == 8) {
    return declined("its input is quantized too");
  }
  if (layer.output()->dtype() == DType::Float64) return declined("its scales are float64");
  if (target.arch().has_mma && is_half(layer.output()->dtype()) && !is_tiled(*weights, target)) {
    return declined(
        "its matrix units take rows of whole 16 bytes, blocks of a power of two from "
        "16 on, and zero points only for integers");
  }
  return accepted();
}

PackedLayers::PackedLayers(const Graph& region, const Target& target, const Gates& gates)
    : target_(target), gates_(gates) {
  for (const Node& node : region.nodes()) {
    if (!check_packed(node, target) || gates.half_of(node) != 0) continue;
    const PackedWeights weights = ops::find_packed_weights(node).value();
    if (is_tiled(weights, target) && !weights.is_transposed) {
      tiled_codes_.insert(memory_of(weights.codes));
    }
  }
}

const Value* PackedLayers::weights_of(Builder& b, const Node& layer, const Copies& copy_of) const {
  if (!check_packed(layer, target_)) return nullptr;
  const Value* weights =
      unpacked(b, ops::find_packed_weights(layer).value(), gates_.half_of(layer), copy_of, target_);
  if (layer.op.as<ops::MatMul>()) weights = b.swap_axes(weights, 0, 1);
  return b.reshape(weights, layer.input(1)->shape());
}

const Value* PackedLayers::expand_gather(Builder& b, const Node& node,
                                         const Copies& copy_of) const {
  const auto* op = node.op.as<ops::Gather>();
  if (op == nullptr || op->axis != 0 || node.input(0)->rank() != 2) return nullptr;
  const Value* table = node.input(0);
  const Value* rows = copy_of(node.input(1));
  if (const std::optional<PackedWeights> weights = ops::find_packed_table(node)) {
    if (table->dtype() == DType::Float64) return nullptr;
    return b.call(*op, {unpacked(b, *weights, 0, copy_of, target_), rows});
  }
  if (!table->constant || !tiled_codes_.contains(memory_of(table)) ||
      !exact_quotient(table->shape()[1], product(piece_of(table->dtype())))) {
    return nullptr;
  }
  const Value* picked =
      b.call(*op, {tiled_codes(b, copy_of(table)), b.reshape(rows, {product(rows->shape())})});
  return b.reshape(b.transpose(picked, {0, 1, 4, 2, 3}), node.output()->shape());
}

}  // namespace offramp::cuda
