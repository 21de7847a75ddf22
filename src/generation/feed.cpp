#include "generation/feed.h"

#include <algorithm>
#include <bit>

#include "generation/decoder/decoder.h"
#include "generation/sampling.h"

namespace offramp::generation {
namespace {

std::int64_t rounded_width(std::int64_t pages) {
  constexpr std::uint64_t kNarrowest = 4;
  return static_cast<std::int64_t>(std::max(std::bit_ceil<std::uint64_t>(pages), kNarrowest));
}

Tensor table_of(const std::vector<Ids>& rows, bool rounds_up) {
  const std::int64_t longest = std::ssize(*std::ranges::max_element(rows, {}, &Ids::size));
  const std::int64_t width = rounds_up ? rounded_width(longest) : longest;
  Tensor table(DType::Int32, {std::ssize(rows), width});
  auto* next = table.data<std::int32_t>();
  for (const Ids& row : rows) {
    next = std::fill_n(std::ranges::copy(row, next).out, width - std::ssize(row), 0);
  }
  return table;
}

/// A row for each draw, of those fields.
template <class T, std::same_as<T Feed::Draw::*>... More>
Tensor columns_of(const std::vector<Feed::Draw>& draws, DType dtype, T Feed::Draw::* first,
                  More... more) {
  Dims shape = {std::ssize(draws)};
  if (sizeof...(more) > 0) shape.push_back(1 + sizeof...(more));
  Tensor columns(dtype, shape);
  T* next = columns.data<T>();
  for (const Feed::Draw& draw : draws) {
    for (const auto field : {first, more...}) *next++ = draw.*field;
  }
  return columns;
}

}  // namespace

std::int64_t pages_for(std::int64_t tokens) { return (tokens + kPageLength - 1) / kPageLength; }

std::int64_t widest_table(std::int64_t length) { return rounded_width(pages_for(length)); }

Ids slots_in(std::span<const std::int32_t> pages, std::int64_t first, std::int64_t count) {
  Ids slots;
  slots.reserve(count);
  for (std::int64_t position = first; position < first + count; ++position) {
    const std::int64_t slot = pages[position / kPageLength] * kPageLength + position % kPageLength;
    slots.push_back(static_cast<std::int32_t>(slot));
  }
  return slots;
}

Tensor tensor_of(const Ids& ids) {
  Tensor tensor(DType::Int32, {std::ssize(ids)});
  std::ranges::copy(ids, tensor.data<std::int32_t>());
  return tensor;
}

void Feed::add(const Reading& reading, const Draw& draw) {
  const std::int64_t first = reading.first_position;
  const std::int64_t end = first + std::ssize(reading.tokens);
  std::ranges::copy(reading.tokens, std::back_inserter(tokens_));
  std::ranges::copy(slots_in(reading.pages, first, end - first), std::back_inserter(slots_));
  for (std::int64_t position = first; position < end; ++position) {
    positions_.push_back(static_cast<std::int32_t>(position));
  }
  starts_.push_back(static_cast<std::int32_t>(tokens_.size()));
  pages_.emplace_back(reading.pages.begin(), reading.pages.begin() + pages_for(end));
  cross_pages_.emplace_back(reading.cross_pages.begin(), reading.cross_pages.end());
  cross_lengths_.push_back(reading.cross_length);
  draws_.push_back(draw);
}

NamedTensors Feed::tensors(bool rounds_up) const {
  Ids last_tokens(starts_.begin() + 1, starts_.end());
  for (std::int32_t& end : last_tokens) --end;
  Tensor ranges(DType::Int32, {count_tokens(), 2});
  auto* bound = ranges.data<std::int32_t>();
  for (const std::int32_t position : positions_) {
    *bound++ = 0;
    *bound++ = position + 1;
  }
  return {{port::kTokens, tensor_of(tokens_)},
          {port::kPositions, tensor_of(positions_)},
          {port::kSlots, tensor_of(slots_)},
          {port::kStarts, tensor_of(starts_)},
          {port::kLastTokens, tensor_of(last_tokens)},
          {port::kRanges, ranges},
          {port::kPageTable, table_of(pages_, rounds_up)},
          {port::kCrossTable, table_of(cross_pages_, rounds_up)},
          {port::kCrossLengths, tensor_of(cross_lengths_)},
          {port::kSeats, columns_of(draws_, DType::Int32, &Draw::seat)},
          {port::kMarkRows, columns_of(draws_, DType::Int32, &Draw::mark_row)},
          {port::kPenalty, columns_of(draws_, DType::Float32, &Draw::penalty)},
          {port::kTemperature, columns_of(draws_, DType::Float32, &Draw::temperature)},
          {port::kTopK, columns_of(draws_, DType::Int32, &Draw::top_k)},
          {port::kTopP, columns_of(draws_, DType::Float32, &Draw::top_p)},
          {port::kKey, columns_of(draws_, DType::Int64, &Draw::seed, &Draw::counter)}};
}

}  // namespace offramp::generation
