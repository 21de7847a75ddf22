#include "backends/onednn/stored_weights.h"

#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

const StoredKernels& kernels() {
  static const Vectors widest = widest_vectors();
  if (widest == Vectors::Avx512) return kStoredAvx512;
  return widest == Vectors::Avx2 ? kStoredAvx2 : kStoredSse;
}

const Tensor* tensor_of(const Value* x) {
  return x != nullptr ? &x->constant.value().tensor : nullptr;
}

Support check(const ops::Dequantize& /*op*/, const Node& node) {
  if (StoredWeights::of(node.output())) return accepted();
  return declined(
      "it dequantizes only weights, in whole blocks of a multiple of {} along their rows",
      StoredWeights::kGrain);
}

/// Products read the codes. For any other reader, `Planner::view` expands them.
void add(const ops::Dequantize& /*op*/, const Node& /*node*/, Planner& /*planner*/) {}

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
  }
  if (stored.codes == nullptr || stored.block_size % kGrain != 0) return std::nullopt;
  stored.depth = stored.codes->shape().back();
  return stored;
}

void StoredWeights::multiply(const float* x, std::int64_t rows, std::int64_t first,
                             std::int64_t columns, float* y) const {
  // A whole number of every kernel's tiles, and of cache lines in `y`.
  constexpr std::int64_t kGroup = 48;
  parallel_for((columns + kGroup - 1) / kGroup, kGroup * depth * rows / 4,
               [&](std::int64_t begin, std::int64_t end) {
                 kernels().multiply(*this, first + begin * kGroup,
                                    first + std::min(end * kGroup, columns), x, rows,
                                    y + begin * kGroup, columns);
               });
}

void StoredWeights::expand(float* floats) const {
  parallel_for(codes->element_count() / depth, depth, [&](std::int64_t begin, std::int64_t end) {
    kernels().expand(*this, begin, end, floats + begin * depth);
  });
}

void StoredRows::score(Matrix x, std::int64_t rows, Matrix y) const {
  kernels().score(*this, x, rows, y);
}

void StoredRows::mix(Matrix x, std::int64_t rows, Matrix y) const {
  kernels().mix(*this, x, rows, y);
}

const float* values_of_codes(DType codes) {
  const auto values_as = [](DType dtype) {
    std::array<std::uint8_t, 8> all = {0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe};
    return elements<float>(Tensor(dtype, {16}, all.data()));
  };
  static const auto& tables = *new std::array{values_as(DType::Int4), values_as(DType::UInt4),
                                              values_as(DType::Float4E2M1)};
  return tables[codes == DType::Int4 ? 0 : codes == DType::UInt4 ? 1 : 2].data();
}

void define_stored_weights(Operators& table) { table.define<ops::Dequantize>(check, add); }

}  // namespace offramp::onednn
