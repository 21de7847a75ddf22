#include <algorithm>
#include <numeric>

#include "import/onnx/operators/microsoft.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "tensor/elements.h"

// Weights that are quantized in blocks. No step here gives more elements than it takes, which is
// what lets even large weights fold.

namespace offramp::onnx {
namespace {

using ops::BinaryKind;

/// The codes that lie in the bytes along the last axis, from the lowest bits up.
const Value* unpack(Builder& b, const Value* bytes, std::int64_t bits) {
  require(bytes->dtype() == DType::UInt8 && bytes->rank() > 0,
          "packed codes must be an array of uint8, but are {}", bytes->type);
  if (bits == 8) return bytes;
  const std::int64_t axis = bytes->rank();
  const Value* column = b.unsqueeze(bytes, {axis});
  Values planes;
  for (std::int64_t shift = 0; shift < 8; shift += bits) {
    const Value* shifted = b.binary(BinaryKind::ShiftRight, column, static_cast<double>(shift));
    planes.push_back(b.binary(BinaryKind::And, shifted, (1 << bits) - 1));
  }
  Shape shape = bytes->shape();
  shape.back() = shape.back() * (8 / bits);
  return b.reshape(b.concat(planes, axis), shape);
}

std::int64_t bits_of(Site& node) {
  const std::int64_t bits = node.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "codes of {} bits are not supported", bits);
  return bits;
}

const Value* middle_code(Builder& b, std::int64_t bits) {
  return b.scalar(1 << (bits - 1), DType::UInt8);
}

/// Each scale and zero point serves `block_size` codes along `axis`. One zero point may serve all.
const Value* dequantize(Builder& b, const Value* codes, const Value* scales, const Value* zeros,
                        std::int64_t axis, std::int64_t block_size) {
  const Size& length = codes->shape()[axis];
  Shape blocks = codes->shape();
  blocks[axis] = ceil_div(length, block_size);
  require(scales->shape() == blocks && (zeros->rank() == 0 || zeros->shape() == blocks),
          "the scales {} and the zero points {} do not fit the blocks {}", scales->type,
          zeros->type, blocks);
  const DType dtype = scales->dtype();
  const auto in_blocks = [&](const Value* x) {
    return b.cast(x->rank() == 0 ? x : b.unsqueeze(x, {axis + 1}), dtype);
  };
  Shape rest = blocks;
  rest[axis] = blocks[axis] * block_size - length;
  const Value* whole = b.cast(codes, dtype);
  if (rest[axis] != 0) whole = b.concat({whole, b.full(rest, 0, dtype)}, axis);
  Shape split = blocks;
  split.insert(split.begin() + axis + 1, block_size);
  const Value* real = b.mul(b.sub(b.reshape(whole, split), in_blocks(zeros)), in_blocks(scales));
  return b.slice(b.reshape(real, whole->shape()), axis, 0, length);
}

/// The operands of MatMulNBits, with a row for each column of its result.
struct BlockWeights {
  std::int64_t bits = 4;
  std::int64_t block_size = 0;
  const Value* codes = nullptr;  ///< Uint8.
  const Value* scales = nullptr;
  const Value* zeros = nullptr;  ///< Uint8, floats, or null for the middle code.

  BlockWeights(Builder& b, Site& node)
      : bits(bits_of(node)), block_size(node.get<std::int64_t>("block_size")) {
    const auto depth = node.get<std::int64_t>("K");
    const auto columns = node.get<std::int64_t>("N");
    require(block_size > 0 && block_size % 8 == 0, "a block cannot hold {} codes", block_size);
    const Size blocks = ceil_div(depth, block_size);
    codes = b.reshape(unpack(b, node.input(1), bits), {columns, blocks * block_size});
    codes = b.slice(codes, 1, 0, depth);
    scales = b.reshape(node.input(2), {columns, blocks});
    zeros = node.optional_input(3);
    if (zeros == nullptr) return;
    if (is_float(zeros->dtype())) {
      zeros = b.reshape(zeros, {columns, blocks});
    } else {
      zeros = unpack(b, b.reshape(zeros, {columns, ceil_div(blocks * bits, 8)}), bits);
      zeros = b.slice(zeros, 1, 0, blocks);
    }
  }

  /// Where it can, by a `Dequantize`, so that back ends keep the codes.
  const Value* dequantized(Builder& b) const {
    const bool are_whole = scales->shape()[1] * block_size == codes->shape()[1];
    if (!are_whole || (zeros != nullptr && is_float(zeros->dtype()))) {
      return dequantize(b, codes, scales, zeros != nullptr ? zeros : middle_code(b, bits), 1,
                        block_size);
    }
    const ops::Dequantize op = {.axis = 1, .block_size = block_size};
    if (zeros == nullptr) {
      const Value* centred = b.cast(b.sub(codes, middle_code(b, bits)), DType::Int8);
      return b.call(op, {b.cast(centred, bits == 8 ? DType::Int8 : DType::Int4), scales});
    }
    const DType dtype = bits == 8 ? DType::UInt8 : DType::UInt4;
    return b.call(op, {b.cast(codes, dtype), scales, b.cast(zeros, dtype)});
  }

  /// `owners` has each channel's block. Returns the input for the weights as they now are.
  const Value* regroup(Builder& b, const Value* x, const Value* owners) {
    const Size depth = codes->shape()[1];
    require(owners->constant && is_integer(owners->dtype()) && owners->shape() == Shape{depth},
            "g_idx must be a constant with an integer for each of {} channels", depth);
    const std::vector<std::int64_t> blocks = elements<std::int64_t>(owners->constant->tensor);
    for (const std::int64_t block : blocks) {
      require(block >= 0 && block < scales->shape()[1].constant(),
              "g_idx names the block {}, but there are {}", block, scales->shape()[1]);
    }
    std::vector<std::int64_t> order(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int64_t channel) { return blocks[channel]; });
    for (std::int64_t place = 0; place < std::ssize(order); ++place) {
      if (blocks[order[place]] == place / block_size) continue;
      // The blocks differ in size, so each channel becomes one.
      scales = b.call(ops::Gather{1}, {scales, owners});
      if (zeros != nullptr) zeros = b.call(ops::Gather{1}, {zeros, owners});
      block_size = 1;
      return x;
    }
    if (std::ranges::is_sorted(order)) return x;
    const Value* channels = b.constant(make_tensor(DType::Int32, {std::ssize(order)}, order));
    codes = b.call(ops::Gather{1}, {codes, channels});
    return b.call(ops::Gather{x->rank() - 1}, {x, channels});
  }
};

const Value* matmul_n_bits(Builder& b, Site& node) {
  node.ignore("accuracy_level");  // It is the least precision that will do.
  require(!node.flag("weight_prepacked"), "weights in a GPU kernel's own layout are not supported");
  BlockWeights weights(b, node);
  const Value* x = node.input(0);
  require(x->rank() > 0 &&
              (!x->shape().back().is_constant() || x->shape().back() == weights.codes->shape()[1]),
          "the input is {}, but K is {}", x->type, weights.codes->shape()[1]);
  if (const Value* owners = node.optional_input(4)) x = weights.regroup(b, x, owners);
  const Value* rows = b.with_rank(x, std::max<std::int64_t>(x->rank(), 2));
  const Value* product = b.call(ops::Linear(), {rows, weights.dequantized(b)});
  return plus_optional(b, x->rank() == 1 ? b.squeeze(product, {0}) : product,
                       node.optional_input(5));
}

const Value* gather_block_quantized(Builder& b, Site& node) {
  const Value* codes = node.input(0);
  const Value* scales = node.input(2);
  const Value* zeros = node.optional_input(3);
  const std::int64_t bits = bits_of(node);
  const std::int64_t axis = to_axis(node.integer("quantize_axis", 1), codes->rank());
  const std::int64_t block_size = node.integer("block_size", 128);
  require(block_size > 0, "a block cannot hold {} codes", block_size);
  require(scales->rank() == codes->rank(), "the scales {} do not fit {}", scales->type,
          codes->type);
  if (codes->dtype() == DType::UInt8) {
    codes = unpack(b, codes, bits);
    zeros = zeros == nullptr
                ? middle_code(b, bits)
                : b.slice(unpack(b, zeros, bits), codes->rank() - 1, 0, scales->shape().back());
  }
  if (zeros == nullptr) zeros = b.scalar(0, scales->dtype());
  const ops::Gather gather = {to_axis(node.integer("gather_axis", 0), codes->rank())};
  return b.call(gather, {dequantize(b, codes, scales, zeros, axis, block_size), node.input(1)});
}

}  // namespace

void add_microsoft_quantization(Importers& table) {
  table.add("com.microsoft.GatherBlockQuantized", gather_block_quantized);
  table.add("com.microsoft.MatMulNBits", matmul_n_bits);
}

}  // namespace offramp::onnx
