#include "ops/selection.h"

#include <algorithm>
#include <map>

#include "backends/reference/kernels.h"
#include "backends/reference/ordering.h"

namespace offramp::reference {
namespace {

void run(const ops::NonZero& op, Call& call) {
  const auto* flags = call.input(0).data<std::uint8_t>();
  Dims found;
  for (std::int64_t position = 0; position < call.input(0).element_count(); ++position) {
    if (flags[position] != 0) found.push_back(position);
  }
  call.define(op.count, std::ssize(found));
  const Dims& shape = call.shape();
  auto* out = call.write<std::int64_t>();
  for (std::int64_t position : found) {
    for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      out[axis] = position % shape[axis];
    }
    out += shape.size();
  }
}

void run(const ops::Unique& op, Call& call) {
  const Dims keys = sort_keys(call.input(0));
  const std::int64_t width = call.shape()[1];
  std::map<Dims, Dims> rows_by_content;
  for (std::int64_t row = 0; row < call.shape()[0]; ++row) {
    const auto first = keys.begin() + row * width;
    rows_by_content[Dims(first, first + width)].push_back(row);
  }
  std::vector<Dims> groups;
  groups.reserve(rows_by_content.size());
  for (auto& [content, rows] : rows_by_content) groups.push_back(std::move(rows));
  if (!op.sorted) std::ranges::sort(groups);

  call.define(op.count, std::ssize(groups));
  auto* firsts = call.write<std::int64_t>(0);
  auto* group_of = call.write<std::int64_t>(1);
  auto* sizes = call.write<std::int64_t>(2);
  for (std::int64_t group = 0; group < std::ssize(groups); ++group) {
    firsts[group] = groups[group].front();
    sizes[group] = std::ssize(groups[group]);
    for (const std::int64_t row : groups[group]) group_of[row] = group;
  }
}

struct Interval {
  float low;
  float high;

  Interval(float one, float other) : low(std::min(one, other)), high(std::max(one, other)) {}

  float length() const { return high - low; }
  float shared_with(const Interval& other) const {
    return std::max(std::min(high, other.high) - std::max(low, other.low), 0.0F);
  }
};

struct Box {
  Interval rows;
  Interval columns;

  explicit Box(const float* corners)
      : rows(corners[0], corners[2]), columns(corners[1], corners[3]) {}

  float area() const { return rows.length() * columns.length(); }
  float overlap(const Box& other) const {
    const float shared = rows.shared_with(other.rows) * columns.shared_with(other.columns);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

/// The boxes that may be taken, best first.
Dims candidates(std::span<const float> scores, const float* threshold) {
  Dims order;
  for (std::int64_t box = 0; box < std::ssize(scores); ++box) {
    const bool passes = threshold != nullptr ? scores[box] > *threshold : !std::isnan(scores[box]);
    if (passes) order.push_back(box);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t box) { return scores[box]; });
  return order;
}

void run(const ops::NonMaxSuppression& op, Call& call) {
  const auto* corners = call.read<float>(0);
  const auto* scores = call.read<float>(1);
  const std::int64_t limit = *call.read<std::int64_t>(2);
  const float most_overlap = *call.read<float>(3);
  const float* threshold = call.inputs().size() > 4 ? call.read<float>(4) : nullptr;
  const std::int64_t count = call.shape(1)[2];
  Dims result;
  for (std::int64_t item = 0; item < call.shape(1)[0]; ++item) {
    for (std::int64_t label = 0; label < call.shape(1)[1]; ++label, scores += count) {
      std::vector<Box> taken;
      for (const std::int64_t index : candidates({scores, scores + count}, threshold)) {
        if (std::ssize(taken) >= limit) break;
        const Box box(corners + (item * count + index) * 4);
        const auto hides = [&](const Box& better) { return better.overlap(box) > most_overlap; };
        if (std::ranges::any_of(taken, hides)) continue;
        taken.push_back(box);
        result.insert(result.end(), {item, label, index});
      }
    }
  }
  call.define(op.count, std::ssize(result) / 3);
  std::ranges::copy(result, call.write<std::int64_t>());
}

}  // namespace

void add_selection(Kernels& kernels) {
  kernels.add<ops::NonZero>(run);
  kernels.add<ops::Unique>(run);
  kernels.add<ops::NonMaxSuppression>(run);
}

}  // namespace offramp::reference
