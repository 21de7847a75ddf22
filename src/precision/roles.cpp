#include "precision/roles.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "ops/window.h"
#include "passes/patterns.h"
#include "support/parallel.h"

namespace offramp::precision {
namespace {

using namespace ops;

bool is_never_negative(const Value* x, int reach) {
  if (x->constant) return passes::number_in(x).value_or(-1) >= 0;
  if (x->producer == nullptr || reach == 0) return false;
  const Node& node = *x->producer;
  const auto holds = [&](const Value* input) { return is_never_negative(input, reach - 1); };
  if (passes::is<Unary>(node, UnaryKind::Relu)) return true;
  if (passes::is<Binary>(node, BinaryKind::Max)) return std::ranges::any_of(node.inputs, holds);
  const bool keeps_signs = is_clamp(node) || node.op.facts().moves_data || node.op.as<Pool>();
  return keeps_signs && std::ranges::all_of(passes::data_operands(node), holds);
}

}  // namespace

bool is_never_negative(const Value* x) {
  constexpr int kReach = 4;
  return is_never_negative(x, kReach);
}

bool narrows_operand(const Node& node, std::size_t operand) {
  return node.input(operand)->dtype() == DType::Float32 && node.op.role(operand) != Role::Setting;
}

bool is_clamp(const Node& node) {
  return passes::is<Binary>(node, BinaryKind::Min) || passes::is<Binary>(node, BinaryKind::Max);
}

double largest_magnitude(const Tensor& tensor) {
  // As integers, the finite magnitudes have the same order, and the loop is vectorised.
  constexpr std::int32_t kInfinity = 0x7f800000;
  const float* values = tensor.data<float>();
  std::mutex mutex;
  float largest = 0;
  parallel_for(tensor.element_count(), 1, [&](std::int64_t begin, std::int64_t end) {
    std::int32_t most = 0;
#pragma omp simd reduction(max : most)
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int32_t size = std::bit_cast<std::int32_t>(values[index]) & INT32_MAX;
      most = std::max(most, size < kInfinity ? size : 0);
    }
    const std::scoped_lock lock(mutex);
    largest = std::max(largest, std::bit_cast<float>(most));
  });
  return largest;
}

}  // namespace offramp::precision
