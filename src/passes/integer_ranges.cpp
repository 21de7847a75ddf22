#include "passes/integer_ranges.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/selection.h"
#include "ops/sizes.h"
#include "ops/sorting.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

// Numbers beyond this are of no use as indices, and their products might overflow.
constexpr std::int64_t kLargest = std::int64_t{1} << 31;

bool can_index(const Value* value) {
  return value->dtype() == DType::Int32 || value->dtype() == DType::Int64;
}

IntegerRange range_of_elements(const Tensor& tensor) {
  const Dims numbers = elements<std::int64_t>(tensor);
  if (numbers.empty()) return {};
  const auto [low, high] = std::ranges::minmax(numbers);
  return low < -kLargest || high > kLargest ? IntegerRange() : IntegerRange{low, high};
}

}  // namespace

void IntegerRanges::add(const Node& node) {
  if (node.outputs.empty() || !can_index(node.outputs.back())) return;
  known_[node.outputs.back()] = follow(node);
}

IntegerRange IntegerRanges::of(const Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (value->constant && is_integer(value->dtype())) {
    return known_[value] = range_of_elements(value->constant->tensor);
  }
  if (value->dtype() == DType::Bool) return {0, 1};
  return value->dtype() == DType::UInt8 ? IntegerRange{0, 255} : IntegerRange();
}

bool IntegerRanges::is_at_least(const Value* value, const Size& least) {
  const std::optional<Size> low = of(value).low;
  return low && symbols_.known_at_most(least, *low);
}

bool IntegerRanges::is_at_most(const Value* value, const Size& most) {
  const std::optional<Size> high = of(value).high;
  return high && symbols_.known_at_most(*high, most);
}

IntegerRange IntegerRanges::follow(const Node& node) {
  using namespace ops;
  if (const auto* op = node.op.as<Iota>()) return {0, op->count - 1};
  if (const auto* op = node.op.as<Sizes>(); op != nullptr && op->values.size() == 1) {
    const IntegerRange range = {op->values[0], op->values[0]};
    return fits(range, op->dtype) ? range : IntegerRange();
  }
  if (const auto* op = node.op.as<TopK>()) return {0, node.input(0)->shape()[op->axis] - 1};
  if (node.op.as<NonZero>() && node.input(0)->rank() == 1) {
    return {0, node.input(0)->shape()[0] - 1};
  }
  if (node.op.facts().moves_data) return either(data_operands(node));
  if (node.op.as<Binary>()) return arithmetic(node);
  if (const auto* op = node.op.as<Cast>()) {
    const IntegerRange range = of(node.input(0));
    return op->to == DType::Int64 || fits(range, op->to) ? range : IntegerRange();
  }
  return {};
}

IntegerRange IntegerRanges::arithmetic(const Node& node) {
  using enum ops::BinaryKind;
  const ops::BinaryKind kind = node.op.as<ops::Binary>()->kind;
  const IntegerRange x = of(node.input(0));
  const IntegerRange y = of(node.input(1));
  if (kind == Min) return {lesser(x.low, y.low), y.high ? y.high : x.high};
  if (kind == Max) return {y.low ? y.low : x.low, greater(x.high, y.high)};
  const bool by_positive = is_at_least(node.input(1), 1);
  if (kind == Mod && by_positive && y.high) return {0, *y.high - 1};

  // The others wrap around, unless both ends are known to stay within the type.
  if (!x.low || !x.high || !y.low || !y.high) return {};
  const bool is_natural = is_at_least(node.input(0), 0) && is_at_least(node.input(1), 0);
  const bool by_number = y.low->is_constant() && y.high->is_constant();
  IntegerRange range;
  if (kind == Add) range = {*x.low + *y.low, *x.high + *y.high};
  if (kind == Sub) range = {*x.low - *y.high, *x.high - *y.low};
  if (kind == Mul && is_natural && by_number) range = {*x.low * *y.low, *x.high * *y.high};
  if (is_natural && by_positive) {
    if (kind == Rem) range = {0, *y.high - 1};
    if (kind == Div || kind == FloorDiv) range = {0, floor_div(*x.high, by_number ? *y.low : 1)};
  }
  return fits(range, node.output()->dtype()) ? range : IntegerRange();
}

IntegerRange IntegerRanges::either(std::span<const Value* const> values) {
  IntegerRange range = of(values[0]);
  for (const Value* value : values.subspan(1)) {
    const IntegerRange other = of(value);
    range = {lesser(range.low, other.low), greater(range.high, other.high)};
  }
  return range;
}

std::optional<Size> IntegerRanges::lesser(const std::optional<Size>& one,
                                          const std::optional<Size>& other) const {
  if (!one || !other) return std::nullopt;
  if (symbols_.known_at_most(*one, *other)) return one;
  return symbols_.known_at_most(*other, *one) ? other : std::nullopt;
}

std::optional<Size> IntegerRanges::greater(const std::optional<Size>& one,
                                           const std::optional<Size>& other) const {
  const std::optional<Size> least = lesser(one, other);
  if (!least) return std::nullopt;
  return least == one ? other : one;
}

bool IntegerRanges::fits(const IntegerRange& range, DType dtype) const {
  const auto limit = static_cast<double>(dtype == DType::Int32 ? kLargest - 1 : kLargest);
  return range.low && range.high && symbols_.bounds(*range.low).min >= -limit &&
         symbols_.bounds(*range.high).max <= limit;
}

}  // namespace offramp::passes
