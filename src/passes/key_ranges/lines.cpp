#include "passes/key_ranges/lines.h"

#include <algorithm>

#include "ops/sizes.h"
#include "passes/key_ranges/moves.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;

constexpr int kMaxDepth = 32;

/// Folding has made tables of the ramps whose length is fixed.
std::optional<Line> line_of_table(Builder& b, const Value* table, std::int64_t axis) {
  const Dims numbers = elements<std::int64_t>(table->constant.value().tensor);
  const auto [least, most] = std::ranges::minmax(numbers);
  if (least < -kMaxExtent || most > kMaxExtent) return std::nullopt;
  const std::int64_t keys = table->shape()[axis].constant();
  const auto run_from = [&](std::int64_t key) {
    const auto row = std::span(numbers).first(keys).subspan(key);
    return std::ranges::find_if(row, [&](auto n) { return n != row[0]; }) - row.begin();
  };
  const std::int64_t first_run = run_from(0);
  Line line;
  if (first_run < keys) {
    line.step = numbers[first_run] > numbers[0] ? 1 : -1;
    if (line.step == 1) line.divisor = std::max(first_run, run_from(first_run));
  }
  Dims bases;
  for (std::int64_t index = 0; index < std::ssize(numbers); ++index) {
    const std::int64_t key = index % keys;
    const std::int64_t low = numbers[index] * line.divisor;
    if (key == 0) bases.push_back(line.divisor > 1 ? low + line.divisor - first_run : low);
    const std::int64_t dividend = bases.back() + line.step * key;
    if (dividend < low || dividend >= low + line.divisor) return std::nullopt;
  }
  line.base = column_of_table(b, table, axis, bases);
  return line;
}

}  // namespace

std::optional<Line> Lines::of(Builder& b, const Value* x, std::int64_t axis) {
  if (x->dtype() != DType::Int64 && x->dtype() != DType::Int32) return std::nullopt;
  if (const auto found = known_.find({x, axis}); found != known_.end()) return found->second;
  ++depth_;
  const std::optional<Line> line = depth_ <= kMaxDepth ? study(b, x, axis) : std::nullopt;
  --depth_;
  return known_[{x, axis}] = line;
}

std::optional<Line> Lines::study(Builder& b, const Value* x, std::int64_t axis) {
  if (x->shape()[axis] == 1) return Line{b.cast(x, DType::Int64)};
  if (is_table(x, axis)) return line_of_table(b, x, axis);
  if (x->producer == nullptr) return std::nullopt;
  const Node& node = *x->producer;
  if (node.op.as<ops::Iota>()) return Line{b.sizes({0}), 1};
  if (node.op.as<ops::Cast>()) return of(b, node.input(0), axis);
  if (node.op.as<ops::Binary>()) return arithmetic(b, node, axis);
  const std::optional<RowMove> move = RowMove::of(node, axis);
  std::optional<Line> line = move ? of(b, node.input(0), move->from) : std::nullopt;
  if (move && line) {
    line->base = plus(b, move->apply(b, line->base), b.size(move->skipped * line->step));
  }
  return line;
}

std::optional<Line> Lines::arithmetic(Builder& b, const Node& node, std::int64_t axis) {
  const std::optional<Line> x = of(b, node.input(0), axis);
  const std::optional<Line> y = of(b, node.input(1), axis);
  if (!x || !y || x->divisor != 1 || y->divisor != 1) return std::nullopt;
  const BinaryKind kind = node.op.as<ops::Binary>()->kind;
  if (kind == BinaryKind::Add) return Line{plus(b, x->base, y->base), x->step + y->step};
  if (kind == BinaryKind::Sub) return Line{minus(b, x->base, y->base), x->step - y->step};
  const bool floors =
      kind == BinaryKind::FloorDiv || (kind == BinaryKind::Div && number_in(x->base) >= 0);
  const double divisor = number_in(node.input(1)).value_or(0);
  if (!floors || x->step != 1 || divisor < 1 || divisor > kMaxExtent) return std::nullopt;
  return Line{x->base, 1, static_cast<std::int64_t>(divisor)};
}

}  // namespace offramp::passes
