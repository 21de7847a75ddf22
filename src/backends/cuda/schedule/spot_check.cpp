#include "backends/cuda/schedule/spot_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <random>

#include "tensor/difference.h"
#include "tensor/elements.h"

namespace offramp::cuda {
namespace {

// Twice a prime, so that it fills whole bytes and no row's length is a multiple.
constexpr std::int64_t kPatternElements = std::int64_t{2} * 32749;

constexpr std::size_t kStretches = 8;
constexpr std::size_t kStretchBytes = 16 << 10;

/// A few roundings to that type, relative to the largest result.
double roundings_to(DType dtype, const Target& target) {
  constexpr double kHalf = 5e-3;
  switch (dtype) {
    case DType::Float32: return target.allows_tf32 ? kHalf : 1e-4;
    case DType::Float16: return kHalf;
    case DType::BFloat16: return 8 * kHalf;
    case DType::Int8:
    case DType::UInt8: return 4 * kHalf;
    default: return is_float(dtype) && bit_width(dtype) <= 8 ? 0.25 : 1e-9;
  }
}

/// Wide integers may be indices, so they are 0 or 1, as flags are.
Tensor draw_pattern(DType dtype) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): every run gets the same.
  std::normal_distribution<float> normal;
  std::vector<float> values(kPatternElements);
  for (float& value : values) {
    value = normal(random);
    if (is_float(dtype)) continue;
    const bool is_code = dtype != DType::Bool && bit_width(dtype) <= 8;
    value = is_code ? std::round(4 * value) : static_cast<float>(value > -1);
    if (is_unsigned_integer(dtype)) value = std::abs(value);
  }
  return make_tensor(dtype, {kPatternElements}, values);
}

Tensor pattern_of(DType dtype) {
  static std::mutex mutex;
  static auto& patterns = *new std::map<DType, Tensor>;
  const std::scoped_lock lock(mutex);
  if (!patterns.contains(dtype)) patterns.emplace(dtype, draw_pattern(dtype));
  return patterns.at(dtype);
}

/// NaN in every float type, which shows where a variant wrote nothing.
Tensor blank() {
  Tensor bytes(DType::UInt8, {kStretchBytes});
  std::memset(bytes.data(), 0xff, bytes.byte_count());
  return bytes;
}

}  // namespace

double tolerance_of(const Task& task, const Target& target) {
  double tolerance = 0;
  for (Operand operand = 0; operand < task.operands.size(); ++operand) {
    DType dtype = task.operands[operand].dtype;
    // One variant may round a value inside the task that another does not.
    if (operand < task.reads && dtype == DType::Bool) continue;
    // Codes come rounded already.
    if (operand < task.reads && bit_width(dtype) <= 8) dtype = DType::Float16;
    tolerance = std::max(tolerance, roundings_to(dtype, target));
  }
  return tolerance;
}

SpotCheck::SpotCheck(Site site, double tolerance, const Run& trusted)
    : site_(std::move(site)), tolerance_(tolerance), expected_(results_of(trusted)) {}

bool SpotCheck::agrees(const Run& run) const {
  const auto is_close = [&](const Tensor& ours, const Tensor& theirs) {
    const Difference found = difference(ours, theirs);
    // A value near a tie may round to either code.
    const bool is_code = is_integer(ours.dtype()) && bit_width(ours.dtype()) <= 8;
    return found.relative() <= tolerance_ || (is_code && found.largest <= 1);
  };
  return std::ranges::equal(results_of(run), expected_, is_close);
}

std::vector<Tensor> SpotCheck::results_of(const Run& run) const {
  // In this order, since a step may write over what it reads.
  for (const Tensor& result : site_.results) fill(result, blank());
  for (const Tensor& operand : site_.operands) fill(operand, pattern_of(operand.dtype()));
  run();
  std::vector<Tensor> results;
  for (const Tensor& result : site_.results) results.push_back(stretches_of(result));
  return results;
}

void SpotCheck::fill(const Tensor& tensor, const Tensor& pattern) const {
  char* const start = tensor.data<char>();
  std::size_t done = std::min(pattern.byte_count(), tensor.byte_count());
  if (done == 0) return;
  site_.gpu.copy(start, pattern.data(), done, site_.stream);
  for (; done < tensor.byte_count(); done *= 2) {
    site_.gpu.copy(start + done, start, std::min(done, tensor.byte_count() - done), site_.stream);
  }
  site_.gpu.synchronize(site_.stream);
}

/// They are spread evenly, from its first element to its last.
Tensor SpotCheck::stretches_of(const Tensor& tensor) const {
  const std::size_t bytes = std::min(tensor.byte_count(), kStretches * kStretchBytes);
  const auto count = static_cast<std::int64_t>(bytes * 8) / bit_width(tensor.dtype());
  Tensor result(tensor.dtype(), {std::min(count, tensor.element_count())});
  const std::size_t unit = std::max<std::size_t>(1, bit_width(tensor.dtype()) / 8);
  const std::size_t skipped = (tensor.byte_count() - bytes) / unit;
  for (std::size_t done = 0; done < bytes; done += kStretchBytes) {
    const std::size_t from = done + skipped * (done / kStretchBytes) / (kStretches - 1) * unit;
    site_.gpu.copy(result.data<char>() + done, tensor.data<char>() + from,
                   std::min(kStretchBytes, bytes - done), site_.stream);
  }
  site_.gpu.synchronize(site_.stream);
  return result;
}

}  // namespace offramp::cuda
