#include "passes/key_ranges/bands.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/reference.h"
#include "ops/movement.h"
#include "passes/key_ranges/moves.h"
#include "passes/patterns.h"
#include "passes/ramps.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;
using ops::CompareKind;
using Level = std::optional<double>;

constexpr int kMaxDepth = 48;

Band uniform(Level level) { return {.inside = level, .outside = level}; }

/// A row of a table that holds `lead`, but for another number from `first` up to `end`.
struct Row {
  double lead = 0;
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// The band of these rows that has `inside` inside, if there is one.
Band band_of_rows(Builder& b, const Value* table, std::int64_t axis, const std::vector<Row>& rows,
                  double inside, double outside) {
  const std::int64_t keys = table->shape()[axis].constant();
  Dims firsts;
  Dims ends;
  for (const auto& [lead, first, end] : rows) {
    if (lead == inside && end < keys) return {};
    firsts.push_back(lead == inside ? 0 : first);
    ends.push_back(lead == inside ? first : end);
  }
  const auto column = [&](const Dims& numbers, std::int64_t edge) {
    const bool is_edge = std::ranges::count(numbers, edge) == std::ssize(numbers);
    return is_edge ? nullptr : column_of_table(b, table, axis, numbers);
  };
  return {column(firsts, 0), column(ends, keys), inside, outside};
}

Band band_of_table(Builder& b, const Value* table, std::int64_t axis) {
  const Tensor& tensor = table->constant.value().tensor;
  const std::int64_t keys = table->shape()[axis].constant();
  const std::size_t row_bytes = byte_count(tensor.dtype(), Dims{keys});
  std::vector<double> levels;
  std::vector<Row> rows;
  for (std::size_t start = 0; start < tensor.byte_count(); start += row_bytes) {
    const auto row = elements<double>(Tensor(tensor.dtype(), {keys}, tensor.data<char>() + start));
    Dims changes;
    for (std::int64_t key = 0; key < keys; ++key) {
      if (key > 0 && row[key] == row[key - 1]) continue;
      if (key > 0) changes.push_back(key);
      if (std::ranges::count(levels, row[key]) == 0) levels.push_back(row[key]);
      if (levels.size() > 2 || changes.size() > 2 || std::isnan(row[key])) return {};
    }
    changes.resize(2, keys);
    rows.push_back({row[0], changes[0], changes[1]});
  }
  if (levels.size() == 1) return uniform(levels[0]);
  const Band one = band_of_rows(b, table, axis, rows, levels[0], levels[1]);
  const Band other = band_of_rows(b, table, axis, rows, levels[1], levels[0]);
  return other.can_flip() || !one.is_bounded() ? other : one;
}

bool divides(BinaryKind kind) {
  using enum BinaryKind;
  return kind == Div || kind == FloorDiv || kind == Rem || kind == Mod || kind == Pow;
}

/// What an elementwise node makes of these numbers. One of them may settle it by itself.
Level evaluate_levels(const Node& node, const std::vector<Level>& in) {
  const auto has = [&](double level) { return std::ranges::count(in, level) > 0; };
  if (node.op.as<ops::Select>()) {
    if (!in[0]) return in[1] == in[2] ? in[1] : std::nullopt;
    return in[in[0] != 0 ? 1 : 2];
  }
  if (is<ops::Binary>(node, BinaryKind::And) && has(0)) return 0;
  if (is<ops::Binary>(node, BinaryKind::Or) && node.output()->dtype() == DType::Bool && has(1)) {
    return 1;
  }
  if (is<ops::Binary>(node, BinaryKind::Add) && has(-INFINITY)) return -INFINITY;
  // A division of integers can fail, and a large integer has no double.
  constexpr double kExact = 0x1p53;
  const auto* binary = node.op.as<ops::Binary>();
  if (binary != nullptr && divides(binary->kind) && in[1] == 0) return std::nullopt;
  std::vector<Tensor> inputs;
  for (std::size_t index = 0; index < in.size(); ++index) {
    const Level& level = in[index];
    const DType dtype = node.input(index)->dtype();
    if (!level || (is_integer(dtype) && std::abs(*level) >= kExact)) return std::nullopt;
    inputs.push_back(make_tensor<double>(dtype, {}, {*level}));
  }
  return elements<double>(reference::evaluate(node.op, inputs).at(0))[0];
}

/// The keys that lie inside all of `bands`, if the node gives one number for all the others.
std::optional<Band> intersection(Builder& b, const Node& node, const std::vector<Band>& bands) {
  Band result;
  // Each bit of a corner says that the key lies outside one band.
  for (unsigned corner = 0; corner < 1U << bands.size(); ++corner) {
    std::vector<Level> levels;
    bool exists = true;
    for (const Band& band : bands) {
      const bool is_outside = (corner >> levels.size() & 1U) != 0;
      exists = exists && (!is_outside || band.is_bounded());
      levels.push_back(is_outside ? band.outside : band.inside);
    }
    if (!exists) continue;
    const Level level = evaluate_levels(node, levels);
    if (corner > 0 && (!level || (result.outside && result.outside != level))) return std::nullopt;
    (corner == 0 ? result.inside : result.outside) = level;
  }
  if (!result.outside || result.inside == result.outside) return uniform(result.inside);
  const auto join = [&](BinaryKind kind, const Value* one, const Value* other) {
    if (one == nullptr || other == nullptr) return one != nullptr ? one : other;
    return one == other ? one : b.binary(kind, one, other);
  };
  for (const Band& band : bands) {
    result.first = join(BinaryKind::Max, result.first, band.first);
    result.end = join(BinaryKind::Min, result.end, band.end);
  }
  return result;
}

/// Bools that are all alike whatever the sizes, as those that look for packed sequences may be.
Level decided_by_ramps(const Value* x, const Symbols& symbols) {
  if (x->dtype() != DType::Bool) return std::nullopt;
  const std::optional<Ramp> ramp = Ramps(symbols, x->shape()).of(x);
  if (!ramp || !ramp->is_flat() || !ramp->start.is_constant()) return std::nullopt;
  return ramp->start.constant();
}

}  // namespace

Band Bands::of(Builder& b, const Value* x, std::int64_t axis) {
  if (const auto found = known_.find({x, axis}); found != known_.end()) return found->second;
  ++depth_;
  Band band = depth_ <= kMaxDepth ? study(b, x, axis) : Band();
  --depth_;
  if (!band.is_bounded() && !band.inside) band = uniform(decided_by_ramps(x, b.symbols()));
  if (!band.inside && x->dtype() == DType::Bool && x->shape()[axis] == 1) {
    band = {nullptr, b.select(x, b.size(kMaxExtent), 0), 1, 0};
  }
  return known_[{x, axis}] = band;
}

Band Bands::study(Builder& b, const Value* x, std::int64_t axis) {
  if (const Level number = number_in(before_broadcasts(x))) return uniform(number);
  // The run of a row of one element would not stretch with that row.
  const bool stretches = x->shape()[axis] == 1;
  if (is_table(x, axis)) {
    const Band band = band_of_table(b, x, axis);
    return stretches && band.is_bounded() ? Band() : band;
  }
  if (x->producer == nullptr) return {};
  const Node& node = *x->producer;
  if (const std::optional<Band> band = compared(b, node, axis)) return *band;
  if (is_one_of<ops::Unary, ops::Binary, ops::Compare, ops::Select, ops::Cast>(node)) {
    return combined(b, node, axis);
  }
  return stretches && node.op.as<ops::Slice>() ? Band() : moved(b, node, axis);
}

std::optional<Band> Bands::compared(Builder& b, const Node& node, std::int64_t axis) {
  const auto* op = node.op.as<ops::Compare>();
  if (op == nullptr) return std::nullopt;
  std::optional<Line> rising = lines_.of(b, node.input(0), axis);
  std::optional<Line> other = lines_.of(b, node.input(1), axis);
  if (!rising || !other) return std::nullopt;
  const bool rises_on_left = rising->step > other->step;
  if (!rises_on_left) std::swap(rising, other);
  if (rising->step - other->step != 1 || other->divisor != 1) return std::nullopt;
  // The first key at which the one side exceeds the other by `margin`.
  const auto crossing = [&](std::int64_t margin) {
    const Value* level = plus(b, other->base, b.size(margin));
    if (rising->divisor != 1) level = b.mul(level, b.size(rising->divisor));
    return minus(b, level, rising->base);
  };
  if (op->kind == CompareKind::Equal) return Band{crossing(0), crossing(1), 1, 0};
  const bool is_strict = op->kind == CompareKind::Less;
  return rises_on_left ? Band{nullptr, crossing(is_strict ? 0 : 1), 1, 0}
                       : Band{crossing(is_strict ? 1 : 0), nullptr, 1, 0};
}

// A union of runs that reach an end of the row is the rest of an intersection of their rests.
Band Bands::combined(Builder& b, const Node& node, std::int64_t axis) {
  std::vector<Band> given;
  for (const Value* input : node.inputs) given.push_back(of(b, input, axis));
  for (unsigned flips = 0; flips < 1U << given.size(); ++flips) {
    std::vector<Band> bands = given;
    for (std::size_t index = 0; index < bands.size(); ++index) {
      if ((flips >> index & 1U) != 0 && bands[index].can_flip()) {
        bands[index] = bands[index].flipped();
      }
    }
    if (const std::optional<Band> band = intersection(b, node, bands)) return *band;
  }
  return {};
}

Band Bands::moved(Builder& b, const Node& node, std::int64_t axis) {
  const std::optional<RowMove> move = RowMove::of(node, axis);
  if (!move) return {};
  Band band = of(b, node.input(0), move->from);
  for (const Value** bound : {&band.first, &band.end}) {
    if (*bound != nullptr) *bound = minus(b, move->apply(b, *bound), b.size(move->skipped));
  }
  return band;
}

}  // namespace offramp::passes
