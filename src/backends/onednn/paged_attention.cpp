#include "ops/paged_attention.h"

#include <omp.h>

#include "backends/onednn/copy.h"
#include "backends/onednn/matrix.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/scores.h"
#include "backends/onednn/stored_weights.h"
#include "device/slots.h"
#include "support/parallel.h"
#include "tensor/elements.h"

// A thread takes some tokens of one sequence, with the query heads that share a key head, so that
// each key is read once for all of them. Only live keys are read, as the cache stores them.

namespace offramp::onednn {
namespace {

using ops::PagedAttention;

constexpr std::int64_t kPageKeys = PagedAttention::kPageKeys;

// With fewer rows than this, a page is used as it comes from memory. With more, all the pages are
// gathered for one product.
constexpr std::int64_t kManyRows = 12;
constexpr std::int64_t kRowsInTile = 128;

/// Neighbouring tokens of one sequence, and neighbouring heads of one group. Its rows go by token.
struct Tile {
  std::int64_t sequence = 0;
  std::int64_t token = 0;
  std::int64_t tokens = 0;
  Keys keys = {};
  std::int64_t head = 0;
  std::int64_t heads = 0;

  std::int64_t rows() const { return tokens * heads; }
  std::int64_t token_of(std::int64_t row) const { return token + row / heads; }
  std::int64_t head_of(std::int64_t row) const { return head + row % heads; }
};

struct Pages {
  const PagedAttention& op;
  DType stored = DType::Float32;
  View query, cache, table, starts, ranges, result;
  std::optional<View> sinks = std::nullopt;
  std::optional<View> shown = std::nullopt;
  std::optional<View> bias = std::nullopt;

  std::int64_t depth() const { return query.shape[2]; }
  std::int64_t group() const { return query.shape[1] / cache.shape[2]; }

  static std::int64_t integer(float number, std::int64_t most) {
    return std::clamp<std::int64_t>(std::llround(number), 0, most);
  }

  Keys live(const Memory& memory, std::int64_t token) const {
    const float* range = memory[ranges] + 2 * token;
    const std::int64_t capacity = table.shape[1] * kPageKeys;
    return {integer(range[0], capacity), integer(range[1], capacity)};
  }

  /// They lack their heads. Whatever `starts` hold, each token is in one.
  std::vector<Tile> tiles(const Memory& memory) const {
    const std::int64_t most = std::max<std::int64_t>(kRowsInTile / group(), 1);
    std::vector<Tile> all;
    for (std::int64_t sequence = 0, token = 0; sequence < table.shape[0]; ++sequence) {
      const std::int64_t end = sequence + 1 < table.shape[0]
                                   ? integer(memory[starts][sequence + 1], query.shape[0])
                                   : query.shape[0];
      while (token < end) {
        Tile& tile = all.emplace_back(sequence, token, std::min(most, end - token));
        for (; token < tile.token + tile.tokens; ++token)
          tile.keys = tile.keys.with(live(memory, token));
      }
    }
    return all;
  }

  /// The tile's keys, or its values.
  StoredRows rows_of(const Memory& memory, const Tile& tile, int part) const {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(memory.bytes(cache));
    StoredRows rows = {stored, depth()};
    for (std::int64_t key = tile.keys.begin, count = 0; key < tile.keys.end; key += count) {
      count = std::min(kPageKeys - key % kPageKeys, tile.keys.end - key);
      const std::int64_t page = integer(
          memory[table][tile.sequence * table.shape[1] + key / kPageKeys], cache.shape[0] - 1);
      const std::int64_t head = (page * 2 + part) * cache.shape[2] + tile.head / group();
      const std::int64_t first = (head * kPageKeys + key % kPageKeys) * depth();
      rows.runs.push_back({bytes + first * bit_width(stored) / 8, count});
    }
    return rows;
  }

  Matrix gathered(const StoredRows& rows, float* room) const {
    float* next = room;
    for (const auto [data, count] : rows.runs) {
      const Dims shape = {count * depth()};
      convert_elements(Tensor(stored, shape, const_cast<std::uint8_t*>(data)),
                       Tensor(DType::Float32, shape, next));
      next += shape[0];
    }
    return {room, depth()};
  }

  bool gathers(const Tile& tile) const {
    return tile.keys.count() > 0 &&
           (tile.rows() >= kManyRows || depth() % StoredWeights::kGrain != 0);
  }

  void weigh(const Memory& memory, const Tile& tile, std::int64_t row, float* scores) const {
    const std::int64_t count = tile.keys.count();
    const auto row_of = [&](const View& mask) {
      return memory[mask] + tile.token_of(row) * mask.strides[0] +
             tile.head_of(row) * mask.strides[1] + tile.keys.begin * mask.strides[2];
    };
    cap_scores(scores, count, op.softcap);
    if (shown) {
      const float* shows = row_of(*shown);
      for (std::int64_t i = 0; i < count; ++i)
        scores[i] += shows[i * shown->strides[2]] != 0 ? 0 : -kInfinity;
    }
    if (bias) {
      const float* added = row_of(*bias);
      for (std::int64_t i = 0; i < count; ++i) scores[i] += added[i * bias->strides[2]];
    }
    keep_scores(scores, tile.keys, live(memory, tile.token_of(row)));
    weigh_scores(scores, count, sinks ? memory[*sinks] + tile.head_of(row) : nullptr,
                 ops::Guard::BlindRows);
  }

  /// How many floats `attend` needs.
  std::int64_t room_for(const Tile& tile) const {
    const std::int64_t keys = gathers(tile) ? tile.keys.count() : 0;
    return tile.rows() * (depth() + padded_scores(tile.keys.count(), op.has_sinks)) +
           keys * depth();
  }

  void attend(const Memory& memory, const Tile& tile, float* room) const {
    const std::int64_t rows = tile.rows();
    const std::int64_t size = depth();
    const Matrix own = {room, size};  // The queries, and later the results.
    const Matrix scores = {own.data + rows * size, padded_scores(tile.keys.count(), op.has_sinks)};
    room = scores.data + rows * scores.step;
    const auto place_of = [&](const View& view, std::int64_t row) {
      return memory[view] + tile.token_of(row) * view.strides[0] +
             tile.head_of(row) * view.strides[1];
    };
    const auto scaled = [scale = static_cast<float>(op.scale)](float x) { return x * scale; };
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* given = place_of(query, row);
      std::transform(given, given + size, own.data + row * size, scaled);
    }

    const StoredRows keys = rows_of(memory, tile, 0);
    if (gathers(tile)) {
      multiply(own, gathered(keys, room), true, scores, rows, tile.keys.count(), size, 1);
    } else {
      keys.score(own, rows, scores);
    }
    vectorized([&] {
      for (std::int64_t row = 0; row < rows && tile.keys.count() > 0; ++row)
        weigh(memory, tile, row, scores.data + row * scores.step);
    });
    const StoredRows values = rows_of(memory, tile, 1);
    if (gathers(tile)) {
      multiply(scores, gathered(values, room), false, own, rows, size, tile.keys.count(), 1);
    } else {
      std::fill_n(own.data, rows * size, 0);
      values.mix(scores, rows, own);
    }
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(own.data + row * size, size, place_of(result, row));
  }

  void run(const Memory& memory) const {
    const std::vector<Tile> all = tiles(memory);
    const std::int64_t count = std::ssize(all);
    // A group is parted only to keep the threads evenly busy.
    const std::int64_t threads = omp_get_max_threads();
    std::int64_t heads = group();
    const auto items = [&] { return count * query.shape[1] / heads; };
    while (heads > 1 && (group() % heads != 0 || (items() % threads != 0 && items() < 3 * threads)))
      --heads;
    std::int64_t pairs = 0;
    for (const Tile& tile : all) pairs += tile.tokens * tile.keys.count();
    parallel_for(items(), 2 * pairs / count * heads * depth(), [&](auto begin, auto end) {
      Slots room;
      for (std::int64_t item = begin; item < end; ++item) {
        Tile tile = all[item % count];
        tile.head = item / count * heads;
        tile.heads = heads;
        attend(memory, tile, room.tensor(0, DType::Float32, {room_for(tile)}).data<float>());
      }
    });
  }
};

void add(const PagedAttention& op, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  std::vector<View> touched;
  const auto dense = [&](std::size_t operand) {
    return touched.emplace_back(arranged(plan, planner.view(node.input(operand))));
  };
  const Dims shape = planner.shape(node.output());
  // Most of a cache is never read, so it stays in its own type.
  const Value* cache = node.input(PagedAttention::kCache);
  std::optional<View> stored = planner.unconverted(cache);
  if (stored && !stored->is_dense(row_major(cache->rank()))) stored.reset();
  Pages pages = {op,
                 stored ? cache->dtype() : DType::Float32,
                 dense(PagedAttention::kQuery),
                 stored ? touched.emplace_back(*stored) : dense(PagedAttention::kCache),
                 dense(PagedAttention::kPageTable),
                 dense(PagedAttention::kStarts),
                 dense(PagedAttention::kRanges),
                 touched.emplace_back(plan.allocate(shape))};
  if (op.has_sinks) pages.sinks = dense(PagedAttention::kSinks);
  for (const Value* mask : std::span(node.inputs).subspan(op.first_mask())) {
    (mask->dtype() == DType::Bool ? pages.shown : pages.bias) = touched.emplace_back(
        planner.view(mask).stretched({shape[0], shape[1], pages.table.shape[1] * kPageKeys}));
  }
  plan.add(touched, [pages](const Memory& memory) { pages.run(memory); });
  planner.define_rounded(node.output(), pages.result);
}

}  // namespace

void define_paged_attention(Operators& table) { table.define<PagedAttention>(gives_floats, add); }

}  // namespace offramp::onednn
