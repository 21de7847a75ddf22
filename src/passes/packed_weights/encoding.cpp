#include "passes/packed_weights/encoding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/indexing.h"
#include "ops/zero_filled.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;

const Tensor& tensor_of(const Value* x) { return x->constant.value().tensor; }

const Value* made_from(Builder& b, const Value* source, Tensor tensor) {
  return b.graph().add_constant({std::move(tensor), source->constant.value().origin});
}

/// The longest run that lies within boxes of both lengths.
std::int64_t common_run(std::int64_t one, std::int64_t other, std::int64_t extent) {
  return std::max(one, other) >= extent ? std::min(one, other) : std::gcd(one, other);
}

BlockTable combined(Builder& b, BinaryKind kind, const BlockTable& left, const BlockTable& right,
                    const Dims& shape) {
  if (left.numbers == nullptr) {
    return {kind == BinaryKind::Sub ? b.sub(0, right.numbers) : right.numbers, right.box};
  }
  Dims box;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    box.push_back(common_run(left.box[axis], right.box[axis], shape[axis]));
  }
  return {b.binary(kind, left.for_boxes(b, box, shape), right.for_boxes(b, box, shape)), box};
}

/// Boxes stay long on one axis at most: the last on which they are, if `to` has one like it.
BlockTable reshaped(Builder& b, const BlockTable& table, const Dims& from, const Dims& to) {
  if (product(table.numbers->shape()) == 1) {
    return {b.reshape(table.numbers, Shape(to.size(), 1)), to};
  }
  const auto stride = [](const Dims& shape, std::size_t axis) {
    return element_count(std::span(shape).subspan(axis + 1));
  };
  std::size_t old_axis = from.size() - 1;
  while (old_axis > 0 && table.box[old_axis] == 1) --old_axis;
  Dims old_box(from.size(), 1);
  Dims box(to.size(), 1);
  Dims counts = to;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1 || stride(to, axis) != stride(from, old_axis)) continue;
    box[axis] = old_box[old_axis] =
        std::gcd(std::gcd(table.box[old_axis], from[old_axis]), to[axis]);
    counts[axis] /= box[axis];
  }
  return {b.reshape(table.for_boxes(b, old_box, from), to_shape(counts)), box};
}

/// Some models repeat each scale for all its weights, so then the numbers themselves tell.
std::int64_t run_of(const BlockTable& table, std::int64_t depth) {
  if (table.box.back() > 1) return std::min(table.box.back(), depth);
  const auto* numbers = tensor_of(table.numbers).data<float>();
  std::int64_t run = depth;
  for (std::int64_t index = 1; index < tensor_of(table.numbers).element_count(); ++index) {
    if (numbers[index] == numbers[index - 1] || index % depth == 0) continue;
    run = common_run(run, index % depth, depth);
  }
  return run;
}

struct Range {
  float low = 0;
  float high = 0;

  static Range of(DType integers) {
    const float count = std::ldexp(1.0F, bit_width(integers));
    return is_signed_integer(integers) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
  }

  float middle() const { return (low + high + 1) / 2; }
  bool holds(float x) const { return x >= low && x <= high && x == std::floor(x); }
};

/// Unsigned codes, less the middle one.
const Value* centred(Builder& b, const Value* codes) {
  const bool are_bytes = codes->dtype() == DType::UInt8;
  const Tensor& given = tensor_of(codes);
  const Tensor result(are_bytes ? DType::Int8 : DType::Int4, given.shape());
  std::ranges::transform(bytes_of(given), result.data<std::uint8_t>(),
                         [top = are_bytes ? 0x80 : 0x88](char byte) { return byte ^ top; });
  return made_from(b, codes, result);
}

/// Bytes as codes of 4 bits, if they and their zero points all fit those.
const Value* narrowed(Builder& b, const Value* codes, std::span<const float> zero_points) {
  if (codes->dtype() != DType::Int8 && codes->dtype() != DType::UInt8) return codes;
  const Tensor& bytes = tensor_of(codes);
  for (const DType dtype : {DType::UInt4, DType::Int4}) {
    const Range range = Range::of(dtype);
    const auto fits = [low = static_cast<int>(range.low)](char byte) {
      return static_cast<std::uint8_t>(byte - low) < 16;
    };
    if ((dtype == DType::Int4 && codes->dtype() == DType::UInt8) ||
        !std::ranges::all_of(bytes_of(bytes), fits) ||
        !std::ranges::all_of(zero_points, [&](float x) { return range.holds(std::floor(x)); })) {
      continue;
    }
    const Tensor result(dtype, bytes.shape());
    pack(bytes, result);
    return made_from(b, codes, result);
  }
  return codes;
}

/// Leaves only the zero points that kernels need and take. The others become offsets.
void settle_zero_points(Builder& b, Encoding::Blocks& blocks, std::span<const float> numbers) {
  const Value* given = std::exchange(blocks.zero_points, nullptr);
  const DType dtype = blocks.codes->dtype();
  if (std::ranges::all_of(numbers, [](float x) { return x == 0; })) return;
  const Range range = is_integer(dtype) ? Range::of(dtype) : Range();
  const float middle = is_unsigned_integer(dtype) ? range.middle() : 0;
  const bool is_symmetric = std::ranges::all_of(numbers, [&](float x) { return x == middle; });
  if (!is_symmetric && std::ranges::all_of(numbers, [&](float x) { return range.holds(x); })) {
    blocks.zero_points = b.cast(given, dtype);
    return;
  }
  if (middle != 0) blocks.codes = centred(b, blocks.codes);
  if (is_symmetric) return;
  const Value* offsets = b.mul(b.sub(middle, given), blocks.scales);
  blocks.offsets = blocks.offsets != nullptr ? b.add(blocks.offsets, offsets) : offsets;
}

}  // namespace

BlockTable BlockTable::stretching(Builder& b, const Value* operand, const Dims& shape) {
  BlockTable table = {b.with_rank(b.cast(operand, DType::Float32), std::ssize(shape)), shape};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (table.numbers->shape()[axis] != 1) table.box[axis] = 1;
  }
  return table;
}

const Value* BlockTable::for_boxes(Builder& b, const Dims& smaller, const Dims& shape) const {
  const Value* result = numbers;
  // From the last axis on, since only that one can shrink.
  for (std::int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const std::int64_t count = numbers->shape()[axis].constant();
    Dims owners;
    for (std::int64_t start = 0; start < shape[axis]; start += smaller[axis]) {
      owners.push_back(std::min(start / box[axis], count - 1));
    }
    if (owners == axes_between(0, count)) continue;
    const Tensor indices = make_tensor(DType::Int64, {std::ssize(owners)}, owners);
    result = b.call(ops::Gather{axis}, {result, b.constant(indices)});
  }
  return result;
}

Encoding::Encoding(const Value* codes, std::vector<double> levels)
    : codes_(codes), order_(axes_between(0, codes->rank())), levels_(std::move(levels)) {}

Dims Encoding::shape() const { return permuted(tensor_of(codes_).shape(), order_); }

void Encoding::add(Builder& b, const BlockTable& terms) {
  subtract(b, {b.sub(0, terms.numbers), terms.box});
}

void Encoding::subtract(Builder& b, const BlockTable& terms) {
  if (scales_.numbers == nullptr && levels_.empty()) {
    zero_points_ = combined(b, BinaryKind::Add, zero_points_, terms, shape());
  } else {
    offsets_ = combined(b, BinaryKind::Sub, offsets_, terms, shape());
  }
}

void Encoding::multiply(Builder& b, const BlockTable& factors) {
  scales_ = combined(b, BinaryKind::Mul, scales_, factors, shape());
  if (offsets_.numbers != nullptr) {
    offsets_ = combined(b, BinaryKind::Mul, offsets_, factors, shape());
  }
}

void Encoding::transpose(Builder& b, const Axes& order) {
  order_ = permuted(order_, order);
  for (BlockTable* table : tables()) {
    if (table->numbers == nullptr) continue;
    *table = {b.transpose(table->numbers, order), permuted(table->box, order)};
  }
}

void Encoding::reshape(Builder& b, const Dims& to) {
  const Dims from = shape();
  if (from == to) return;
  for (BlockTable* table : tables()) {
    if (table->numbers != nullptr) *table = reshaped(b, *table, from, to);
  }
  codes_ = b.reshape(b.transpose(codes_, order_), to_shape(to));
  order_ = axes_between(0, codes_->rank());
}

std::int64_t Encoding::block_size() const {
  const std::int64_t depth = shape().back();
  std::int64_t run = depth;
  for (const BlockTable& table : {zero_points_, scales_, offsets_}) {
    if (table.numbers != nullptr) run = common_run(run, run_of(table, depth), depth);
  }
  return run;
}

Encoding::Blocks Encoding::in_blocks(Builder& b, std::int64_t block_size, std::int64_t depth,
                                     bool narrows) const {
  Dims padded = shape();
  Dims box(padded.size(), 1);
  padded.back() = depth;
  box.back() = block_size;
  const auto numbers_of = [&](const BlockTable& table) {
    return table.numbers != nullptr ? table.for_boxes(b, box, padded) : nullptr;
  };
  const BlockTable ones = BlockTable::stretching(b, b.scalar(1, DType::Float32), padded);
  Blocks blocks = {b.transpose(codes_, order_), numbers_of(scales_.numbers ? scales_ : ones),
                   numbers_of(zero_points_), numbers_of(offsets_)};

  const DType dtype = codes_->dtype();
  if (bit_width(dtype) < 4) {
    blocks.codes = b.cast(blocks.codes, is_signed_integer(dtype) ? DType::Int4 : DType::UInt4);
  }
  blocks.codes = ops::zero_filled(b, blocks.codes, depth);
  std::vector<float> zero_points;
  if (blocks.zero_points != nullptr) zero_points = elements<float>(tensor_of(blocks.zero_points));
  if (narrows) blocks.codes = narrowed(b, blocks.codes, zero_points);
  settle_zero_points(b, blocks, zero_points);
  return blocks;
}

}  // namespace offramp::passes
