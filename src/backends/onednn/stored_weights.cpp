#include "backends/onednn/stored_weights.h"

#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "ir/kinds.h"
#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

const StoredKernels& kernels() {
#ifdef __x86_64__
  static const Vectors widest = widest_vectors();
  if (widest == Vectors::Avx512) return kStoredAvx512;
  if (widest == Vectors::Avx2) return kStoredAvx2;
#endif
  return kStoredPortable;
}

const Tensor* tensor_of(const Value* x) {
  return x != nullptr ? &x->constant.value().tensor : nullptr;
}

std::array<float, 16> values_of_codes(const ops::PackedWeights& weights) {
  std::array<std::uint8_t, 8> all = {0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe};
  const Tensor numbers = weights.levels.empty() ? Tensor(weights.codes->dtype(), {16}, all.data())
                                                : make_tensor(DType::Float32, {16}, weights.levels);
  std::array<float, 16> values = {};
  convert_elements(numbers, Tensor(DType::Float32, {16}, values.data()));
  return values;
}

}  // namespace

std::optional<StoredWeights> StoredWeights::of(const Value* weights) {
  if (weights->rank() < 2 || !check_float(weights->dtype()) || product(weights->shape()) == 0) {
    return std::nullopt;
  }
  StoredWeights stored;
  if (weights->constant) {
    stored.codes = tensor_of(weights);
    stored.block_size = stored.codes->shape().back();
  } else if (produced_by<ops::Dequantize>(weights)) {
    const auto packed = ops::packed_along(*weights->producer, weights->rank() - 1);
    if (!packed) return std::nullopt;
    stored = {tensor_of(packed->codes), tensor_of(packed->scales), tensor_of(packed->zero_points),
              0, packed->block_size};
    if (bit_width(packed->codes->dtype()) == 4) stored.values = values_of_codes(*packed);
  }
  if (stored.codes == nullptr || stored.block_size % kGrain != 0) return std::nullopt;
  stored.depth = stored.codes->shape().back();
  return stored;
}

std::optional<StoredWeights> StoredWeights::read_by(const Node& product) {
  if (is_one_of<ops::Linear, ops::RoutedLinear>(product)) return of(product.input(1));
  const std::optional<ops::PackedWeights> packed = ops::find_packed_weights(product);
  if (!packed || packed->is_transposed) return std::nullopt;
  return of(ops::find_quantized_weights(product).value().node->output());
}

void StoredWeights::multiply(const float* x, std::int64_t rows, std::int64_t first,
                             std::int64_t columns, float* y) const {
  // A whole number of every kernel's tiles, and of cache lines in `y`.
  constexpr std::int64_t kGroup = 48;
  const std::int64_t groups = (columns + kGroup - 1) / kGroup;
  // A band of the input stays in the second cache.
  constexpr std::int64_t kMostRows = 128;
  const std::int64_t bands = (rows + kMostRows - 1) / kMostRows;
  const auto run = [&](std::int64_t item, std::int64_t end) {
    for (std::int64_t count = 0; item < end; item += count) {
      count = std::min(end - item, groups - item % groups);
      const std::int64_t top = item / groups * rows / bands;
      const std::int64_t bottom = (item / groups + 1) * rows / bands;
      const std::int64_t left = item % groups * kGroup;
      kernels().multiply(*this, first + left, first + std::min(left + count * kGroup, columns),
                         x + top * depth, bottom - top, y + top * columns + left, columns);
    }
  };
  parallel_for(bands * groups, kGroup * depth * std::min(rows, kMostRows) / 4, run);
}

void StoredWeights::expand(std::int64_t begin, std::int64_t end, float* floats) const {
  parallel_for(end - begin, depth, [&](std::int64_t from, std::int64_t to) {
    kernels().expand(*this, begin + from, begin + to, floats + from * depth);
  });
}

void StoredRows::score(Matrix x, std::int64_t rows, Matrix y) const {
  kernels().score(*this, x, rows, y);
}

void StoredRows::mix(Matrix x, std::int64_t rows, Matrix y) const {
  kernels().mix(*this, x, rows, y);
}

}  // namespace offramp::onednn
