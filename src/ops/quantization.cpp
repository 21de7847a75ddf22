#include "ops/quantization.h"

#include "ops/builder.h"
#include "ops/casts.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "tensor/elements.h"

namespace offramp::ops {
namespace {

void expect_parameters(Operands& in, std::int64_t axis, std::int64_t block_size, DType quantized) {
  in.expect_count(2, 3);
  in.expect_float(1);
  require(quantized != DType::Bool && bit_width(quantized) <= 32, "{} is not a quantized type",
          quantized);
  require(block_size >= 0, "the block size must not be negative, but is {}", block_size);
  if (in.size() == 3) {
    const bool is_single = in[1].rank() == 0 && in[2].shape == Shape{1};
    in.expect_type(2, {quantized, is_single ? Shape{1} : in[1].shape});
  }
  if (in[1].rank() == 0) return;

  in.expect_axis(axis);
  Shape shape = {in[0].shape[axis]};
  if (block_size > 0) {
    shape = in[0].shape;
    shape[axis] = ceil_div(shape[axis], block_size);
  }
  in.expect_type(1, {in[1].dtype, shape});
}

/// The operands in shapes that stretch to one another. The input may have gained an axis.
Values lined_up(Builder& b, Values in, std::int64_t axis, std::int64_t block_size) {
  if (in[1]->rank() == 0) return in;
  const std::span parameters = std::span(in).subspan(1);
  Shape shape = in[0]->shape();
  if (block_size == 0) {
    for (const Value*& vector : parameters) vector = b.along_axis(vector, axis, in[0]->rank());
  } else if (const Size blocks = in[1]->shape()[axis]; blocks * block_size == shape[axis]) {
    shape[axis] = block_size;
    shape.insert(shape.begin() + axis, blocks);
    in[0] = b.reshape(in[0], shape);
    for (const Value*& table : parameters) table = b.unsqueeze(table, {axis + 1});
  } else {
    const Value* owners = b.div(b.iota(shape[axis]), b.size(block_size));
    for (const Value*& table : parameters) table = b.call(Gather{axis}, {table, owners});
  }
  return in;
}

const Value* zero_padded(Builder& b, const Value* x, const Convolution& op) {
  for (std::int64_t axis = 2; axis < x->rank(); ++axis) {
    const auto zeros = [&](const Size& count) {
      Shape shape = x->shape();
      shape[axis] = count;
      return b.full(shape, 0, x->dtype());
    };
    Values parts = {x};
    if (const Size& n = op.pads_before[axis - 2]; n != 0) parts.insert(parts.begin(), zeros(n));
    if (const Size& n = op.pads_after[axis - 2]; n != 0) parts.push_back(zeros(n));
    x = b.concat(parts, axis);
  }
  return x;
}

}  // namespace

Types Quantize::infer(Operands& in) const {
  expect_parameters(in, axis, block_size, to);
  require(in[0].dtype == in[1].dtype, "the input is {}, but the scale is {}", in[0], in[1]);
  return {{to, in[0].shape}};
}

Values Quantize::decompose(Builder& b, const Values& in) const {
  Values operands = in;
  if (in.size() == 3) operands[2] = b.cast(in[2], wider_float(in[0]->dtype(), DType::Float32));
  operands = lined_up(b, operands, axis, block_size);
  const Value* y = b.widen(b.div(operands[0], operands[1]));
  if (is_integer(to)) y = b.unary(UnaryKind::Round, y);
  if (in.size() == 3) y = b.add(y, operands[2]);
  y = b.reshape(y, in[0]->shape());
  return {saturate || is_integer(to) ? saturating_cast(b, y, to) : b.cast(y, to)};
}

Types Dequantize::infer(Operands& in) const {
  expect_parameters(in, axis, block_size, in[0].dtype);
  require(levels.empty() || (levels.size() == 16 && in[0].dtype == DType::UInt4 && in.size() == 2),
          "levels must be 16, for codes of uint4 with no zero point");
  return {{in[1].dtype, in[0].shape}};
}

Values Dequantize::decompose(Builder& b, const Values& in) const {
  const DType dtype = in[1]->dtype();
  Values operands;
  for (const Value* x : in) operands.push_back(b.cast(x, wider_float(dtype, DType::Float32)));
  if (!levels.empty()) {
    const Value* table = b.constant(make_tensor(operands[0]->dtype(), {16}, levels));
    operands[0] = b.call(Gather{.wraps = false}, {table, b.cast(in[0], DType::Int32)});
  }
  operands = lined_up(b, operands, axis, block_size);
  const Value* centred = in.size() == 3 ? b.sub(operands[0], operands[2]) : operands[0];
  return {b.cast(b.reshape(b.mul(centred, operands[1]), in[0]->shape()), dtype)};
}

Types SplitBytes::infer(Operands& in) const {
  in.expect_count(1);
  require(in[0].dtype == DType::UInt8 && in[0].rank() > 0,
          "packed codes must be an array of uint8, but are {}", in[0]);
  require(bit_width(to) < 8 && to != DType::Bool, "{} is not narrower than a byte", to);
  Shape shape = in[0].shape;
  shape.back() = shape.back() * (8 / bit_width(to));
  return {{to, shape}};
}

Values SplitBytes::decompose(Builder& b, const Values& in) const {
  const int bits = bit_width(to);
  const std::int64_t axis = in[0]->rank();
  const Value* column = b.unsqueeze(in[0], {axis});
  Values planes;
  for (int shift = 0; shift < 8; shift += bits) {
    planes.push_back(b.binary(BinaryKind::And, b.binary(BinaryKind::ShiftRight, column, shift),
                              (1 << bits) - 1));
  }
  Shape shape = in[0]->shape();
  shape.back() = shape.back() * (8 / bits);
  const Value* codes = b.reshape(b.concat(planes, axis), shape);
  return {is_integer(to) ? b.cast(codes, to) : b.call(BitCast{to}, {b.cast(codes, DType::UInt4)})};
}

// A float convolution would not do: back ends may choose Winograd's, which rounds.
const Value* byte_convolution(Builder& b, const Convolution& op, const Value* x,
                              const Value* weights) {
  constexpr std::int64_t kMaxTaps = 128;
  const Bodies none;
  Operands operands({x->type, weights->type}, none, b.symbols());
  const Shape result = op.infer(operands).at(0).shape;
  const auto kernel = std::span(weights->shape()).subspan(2);
  const Size taps = product(kernel);
  if (!is_static(kernel) || taps.constant() > kMaxTaps) return b.call(op, {x, weights});

  const Value* padded = zero_padded(b, x, op);
  const Size& channels = weights->shape()[1];
  const Size positions = product(std::span(result).subspan(2));
  Values seen;
  for (std::int64_t tap = 0; tap < taps.constant(); ++tap) {
    Slice slice = {Shape(x->rank(), 0), result, Shape(x->rank(), 1)};
    slice.shape[1] = x->shape()[1];
    for (std::int64_t axis = std::ssize(kernel) - 1, rest = tap; axis >= 0; --axis) {
      slice.starts[axis + 2] = rest % kernel[axis].constant() * op.dilations[axis];
      slice.steps[axis + 2] = op.strides[axis];
      rest /= kernel[axis].constant();
    }
    seen.push_back(
        b.reshape(b.call(slice, {padded}), {result[0], op.groups, channels, 1, positions}));
  }
  const Size depth = channels * taps;
  const Value* columns = b.reshape(b.concat(seen, 3), {result[0], op.groups, depth, positions});
  const Value* rows = b.reshape(weights, {1, op.groups, floor_div(result[1], op.groups), depth});
  return b.reshape(b.call(ByteMatMul(), {rows, columns}), result);
}

}  // namespace offramp::ops
