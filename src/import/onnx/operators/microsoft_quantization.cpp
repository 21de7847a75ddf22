#include <algorithm>
#include <numeric>

#include "import/onnx/operators/microsoft.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/zero_filled.h"
#include "tensor/elements.h"

// Weights that are quantized in blocks. `passes/packed_weights` brings them into the form that
// back ends keep packed.

namespace offramp::onnx {
namespace {

using ops::BinaryKind;

/// `x` times the transpose of the weights.
const Value* linear(Builder& b, const Value* x, const Value* weights) {
  const Value* y =
      b.call(ops::Linear(), {b.with_rank(x, std::max<std::int64_t>(x->rank(), 2)), weights});
  return x->rank() == 1 ? b.squeeze(y, {0}) : y;
}

const Value* of_depth(Builder& b, const Value* x, std::int64_t depth) {
  require(x->rank() > 0 && (!x->shape().back().is_constant() || x->shape().back() == depth),
          "the input is {}, but K is {}", x->type, depth);
  b.symbols().unify(x->shape().back(), depth, "the input's last extent and K");
  return x;
}

/// The operands of MatMulNBits, with a row of whole blocks for each column of its result.
struct BlockWeights {
  std::int64_t block_size = 0;
  const Value* codes = nullptr;
  const Value* scales = nullptr;
  const Value* zeros = nullptr;  ///< Codes or floats.

  BlockWeights(Builder& b, Site& node) : block_size(node.get<std::int64_t>("block_size")) {
    const std::int64_t bits = node.integer("bits", 4);
    const auto columns = node.get<std::int64_t>("N");
    require(block_size > 0 && block_size % 8 == 0, "a block cannot hold {} codes", block_size);
    const Size blocks = ceil_div(node.get<std::int64_t>("K"), block_size);
    codes = b.reshape(unpacked_codes(b, node.input(1), bits), {columns, blocks * block_size});
    scales = b.reshape(node.input(2), {columns, blocks});
    zeros = node.optional_input(3);
    if (zeros != nullptr && is_float(zeros->dtype())) {
      zeros = b.reshape(zeros, {columns, blocks});
    } else {
      zeros = unpacked_zero_points(b, zeros, bits, scales->shape());
    }
  }

  const Value* dequantized(Builder& b) const {
    if (!is_float(zeros->dtype())) {
      return b.call(ops::Dequantize{.axis = 1, .block_size = block_size}, {codes, scales, zeros});
    }
    const auto for_blocks = [&](const Value* x) {
      return b.unsqueeze(b.cast(x, scales->dtype()), {2});
    };
    const Shape blocks = {scales->shape()[0], scales->shape()[1], block_size};
    const Value* real = b.cast(b.reshape(codes, blocks), scales->dtype());
    return b.reshape(b.mul(b.sub(real, for_blocks(zeros)), for_blocks(scales)), codes->shape());
  }

  /// `owners` has each channel's block. Returns the padded input for the weights as they now are.
  const Value* regroup(Builder& b, const Value* x, const Value* owners, std::int64_t depth) {
    require(owners->constant && is_integer(owners->dtype()) && owners->shape() == Shape{depth},
            "g_idx must be a constant with an integer for each of {} channels", depth);
    const std::int64_t count = scales->shape()[1].constant();
    std::vector<std::int64_t> blocks = elements<std::int64_t>(owners->constant->tensor);
    for (const std::int64_t block : blocks) {
      require(block >= 0 && block < count, "g_idx names the block {}, but there are {}", block,
              count);
    }
    blocks.resize(count * block_size, count - 1);
    const auto indices = [&](const std::vector<std::int64_t>& list) {
      return b.constant(make_tensor(DType::Int32, {std::ssize(list)}, list));
    };
    std::vector<std::int64_t> order(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int64_t channel) { return blocks[channel]; });
    for (std::int64_t place = 0; place < std::ssize(order); ++place) {
      if (blocks[order[place]] == place / block_size) continue;
      // The blocks differ in size, so each channel becomes one.
      scales = b.call(ops::Gather{1}, {scales, indices(blocks)});
      zeros = b.call(ops::Gather{1}, {zeros, indices(blocks)});
      block_size = 1;
      return x;
    }
    if (std::ranges::is_sorted(order)) return x;
    codes = b.call(ops::Gather{1}, {codes, indices(order)});
    return b.call(ops::Gather{x->rank() - 1}, {x, indices(order)});
  }
};

const Value* matmul_n_bits(Builder& b, Site& node) {
  node.ignore("accuracy_level");  // It is the least precision that will do.
  require(!node.flag("weight_prepacked"), "weights in a GPU kernel's own layout are not supported");
  BlockWeights weights(b, node);
  const auto depth = node.get<std::int64_t>("K");
  const Value* x =
      ops::zero_filled(b, of_depth(b, node.input(0), depth), weights.codes->shape()[1]);
  if (const Value* owners = node.optional_input(4)) x = weights.regroup(b, x, owners, depth);
  return plus_optional(b, linear(b, x, weights.dequantized(b)), node.optional_input(5));
}

/// What the codes of bitsandbytes stand for: its FP4, or the quantiles of NF4.
std::vector<double> bitsandbytes_levels(std::int64_t kind) {
  require(kind == 0 || kind == 1, "quant_type is {}, and not 0 for FP4 or 1 for NF4", kind);
  if (kind == 1) {
    return {-1.0,        -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343,
            -0.09105004, 0.0,        0.0795803,   0.1609302,   0.2461123,   0.33791524,
            0.44070983,  0.562617,   0.72295684,  1.0};
  }
  std::vector<double> levels;
  for (const double sign : {1, -1}) {
    for (const double size : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) {
      levels.push_back(sign * size / 12);
    }
  }
  return levels;
}

/// Its blocks run through the whole matrix, and a byte has its first code on top.
const Value* matmul_bnb4(Builder& b, Site& node) {
  node.ignore("training_mode");
  const Shape shape = {node.get<std::int64_t>("N"), node.get<std::int64_t>("K")};
  const ops::Dequantize op = {0, node.get<std::int64_t>("block_size"),
                              bitsandbytes_levels(node.get<std::int64_t>("quant_type"))};
  require(op.block_size > 0, "a block cannot hold {} codes", op.block_size);
  const Value* bytes = b.reshape(node.input(1), {ceil_div(product(shape), 2)});
  const Value* swapped = b.binary(BinaryKind::Or, b.binary(BinaryKind::ShiftLeft, bytes, 4),
                                  b.binary(BinaryKind::ShiftRight, bytes, 4));
  const Value* codes = b.slice(unpacked_codes(b, swapped, 4), 0, 0, product(shape));
  const Value* scales = b.reshape(node.input(2), {ceil_div(product(shape), op.block_size)});
  const Value* weights = b.reshape(b.call(op, {codes, scales}), shape);
  if (!node.flag("transB", true)) return b.matmul(node.input(0), weights);
  return linear(b, of_depth(b, node.input(0), shape[1].constant()), weights);
}

const Value* gather_block_quantized(Builder& b, Site& node) {
  Values operands = {node.input(0), node.input(2), node.optional_input(3)};
  const std::int64_t rank = operands[0]->rank();
  const std::int64_t bits = node.integer("bits", 4);
  const ops::Dequantize op = {to_axis(node.integer("quantize_axis", 1), rank),
                              node.integer("block_size", 128)};
  require(op.block_size > 0, "a block cannot hold {} codes", op.block_size);
  require(operands[1]->rank() == rank, "the scales {} do not fit {}", operands[1]->type,
          operands[0]->type);
  if (operands[0]->dtype() == DType::UInt8) {
    operands[0] = unpacked_codes(b, operands[0], bits);
    operands[2] = unpacked_zero_points(b, operands[2], bits, operands[1]->shape());
  }
  std::erase(operands, nullptr);
  const ops::Gather gather = {to_axis(node.integer("gather_axis", 0), rank)};
  return b.call(gather, {b.call(op, operands), node.input(1)});
}

DType type_of_codes(std::int64_t bits) {
  require(bits == 2 || bits == 4 || bits == 8, "codes of {} bits are not supported", bits);
  return bits == 2 ? DType::UInt2 : bits == 4 ? DType::UInt4 : DType::UInt8;
}

}  // namespace

const Value* unpacked_codes(Builder& b, const Value* bytes, std::int64_t bits) {
  const DType dtype = type_of_codes(bits);
  require(bytes->dtype() == DType::UInt8 && bytes->rank() > 0,
          "packed codes must be an array of uint8, but are {}", bytes->type);
  return bits == 8 ? bytes : b.call(ops::SplitBytes{dtype}, {bytes});
}

const Value* unpacked_zero_points(Builder& b, const Value* bytes, std::int64_t bits,
                                  const Shape& shape) {
  const DType dtype = type_of_codes(bits);
  if (bytes == nullptr) return b.full(shape, 1 << (bits - 1), dtype);
  Shape stored = shape;
  stored.back() = ceil_div(shape.back() * bits, 8);
  return b.slice(unpacked_codes(b, b.reshape(bytes, stored), bits), std::ssize(shape) - 1, 0,
                 shape.back());
}

void add_microsoft_quantization(Importers& table) {
  table.add("com.microsoft.GatherBlockQuantized", gather_block_quantized);
  table.add("com.microsoft.MatMulBnb4", matmul_bnb4);
  table.add("com.microsoft.MatMulNBits", matmul_n_bits);
}

}  // namespace offramp::onnx
