#include "import/onnx/operators/microsoft.h"
#include "ops/indexing.h"
#include "ops/quantization.h"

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

/// The weights of MatMulNBits as [depth, columns].
const Value* matmul_weights(Builder& b, Site& node) {
  const std::int64_t bits = bits_of(node);
  const auto depth = node.get<std::int64_t>("K");
  const auto columns = node.get<std::int64_t>("N");
  const auto block_size = node.get<std::int64_t>("block_size");
  require(block_size > 0 && block_size % 8 == 0, "a block cannot hold {} codes", block_size);
  const Size blocks = ceil_div(depth, block_size);
  const Value* padded = b.reshape(unpack(b, node.input(1), bits), {columns, blocks * block_size});
  const Value* scales = b.reshape(node.input(2), {columns, blocks});
  const Value* zeros = node.optional_input(3);
  if (zeros == nullptr && bits == 4 && depth % block_size == 0) {
    // TensorRT can keep such weights in four bits.
    const Value* codes = b.cast(b.sub(b.cast(padded, DType::Int8), 8), DType::Int4);
    return b.call(ops::Dequantize{.axis = 0, .block_size = block_size},
                  {b.swap_axes(codes, 0, 1), b.swap_axes(scales, 0, 1)});
  }
  if (zeros == nullptr) {
    zeros = middle_code(b, bits);
  } else if (is_float(zeros->dtype())) {
    zeros = b.reshape(zeros, {columns, blocks});
  } else {
    zeros = unpack(b, b.reshape(zeros, {columns, ceil_div(blocks * bits, 8)}), bits);
    zeros = b.slice(zeros, 1, 0, blocks);
  }
  return b.swap_axes(b.slice(dequantize(b, padded, scales, zeros, 1, block_size), 1, 0, depth), 0,
                     1);
}

const Value* matmul_n_bits(Builder& b, Site& node) {
  node.ignore("accuracy_level");  // It is the least precision that will do.
  require(!node.flag("weight_prepacked"), "weights in a GPU kernel's own layout are not supported");
  require(node.optional_input(4) == nullptr, "reordered blocks (g_idx) are not supported");
  const Value* product = b.matmul(node.input(0), matmul_weights(b, node));
  return plus_optional(b, product, node.optional_input(5));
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
