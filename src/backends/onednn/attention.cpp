#include "ops/attention.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/matrix.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/scores.h"
#include "support/parallel.h"
#include "tensor/elements.h"

// A thread takes some queries of one head through both products, so that their scores stay in its
// cache. Queries, keys and values are read where they lie.

namespace offramp::onednn {
namespace {

constexpr std::int64_t kUnbounded = ops::Attention::kUnbounded;

std::int64_t pieces(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

/// The view with its last two axes as BLAS takes a matrix.
View as_matrices(Plan& plan, const View& view) {
  const bool fits = view.strides[3] == 1 && view.strides[2] >= view.shape[3];
  return fits ? view : arranged(plan, view);
}

Keys range_of(const Memory& memory, const View& ranges, std::int64_t batch, std::int64_t query) {
  const float* range = memory[ranges] + batch * ranges.strides[0] + query * ranges.strides[1];
  return {std::llround(range[0]), std::llround(range[ranges.strides[2]])};
}

struct Heads {
  const ops::Attention& op;
  std::int64_t offset = 0;
  View query, key, value, result;
  std::optional<View> ranges = std::nullopt;
  std::optional<View> sinks = std::nullopt;
  std::optional<View> shown = std::nullopt;
  std::optional<View> bias = std::nullopt;

  struct Place {
    std::int64_t batch = 0;
    std::int64_t head = 0;
    std::int64_t row = 0;
  };

  std::int64_t within(std::int64_t position) const {
    return std::clamp<std::int64_t>(position, 0, key.shape[2]);
  }

  Keys window(std::int64_t row) const {
    return {op.look_back == kUnbounded ? 0 : within(offset + row - op.look_back),
            op.look_ahead == kUnbounded ? key.shape[2] : within(offset + row + op.look_ahead + 1)};
  }

  /// The keys that take part in a query's softmax, though it may not see them all.
  Keys live(const Memory& memory, const Place& place) const {
    const Keys keys = op.hiding == ops::Hiding::Skip ? window(place.row) : Keys{0, key.shape[2]};
    return ranges ? keys.inside(range_of(memory, *ranges, place.batch, place.row)) : keys;
  }

  /// The rows of one head of an operand, from `row` on.
  Matrix rows_of(const Memory& memory, const View& view, const Place& place) const {
    const std::int64_t own_head = place.head / (query.shape[1] / view.shape[1]);
    const Dims& step = view.strides;
    return {memory[view] + place.batch * step[0] + own_head * step[1] + place.row * step[2],
            view.shape[2] > 1 ? step[2] : view.shape[3]};
  }

  /// Whether the keys beyond a causal window would all get a weight of zero, and add nothing.
  bool can_skip(const Memory& memory, std::int64_t batch, std::int64_t head) const {
    const bool hides = window(0).end < key.shape[2] || window(query.shape[2] - 1).begin > 0;
    if (op.hiding == ops::Hiding::Skip || !hides) return true;
    if (ranges) return false;
    const std::optional<float> limit =
        op.skipping_limit(query.shape[3], shown.has_value(), bias.has_value());
    const auto is_within = [&](const View& view, float most) {
      const Matrix all = rows_of(memory, view, {batch, head, 0});
      int beyond = 0;
      for (std::int64_t row = 0; row < view.shape[2]; ++row) {
        const float* x = all.data + row * all.step;
#pragma omp simd reduction(| : beyond)
        for (std::int64_t i = 0; i < view.shape[3]; ++i) beyond |= std::abs(x[i]) <= most ? 0 : 1;
      }
      return beyond == 0;
    };
    return limit && is_within(query, *limit) && is_within(key, *limit) &&
           is_within(value, std::numeric_limits<float>::max());
  }

  /// Caps and masks the scores of one query for `keys`.
  void adjust(const Memory& memory, const Place& place, const Keys& keys, float* scores) const {
    const std::int64_t count = keys.count();
    cap_scores(scores, count, op.softcap);
    const Keys seen = keys.inside(window(place.row));
    const std::int64_t begin = seen.begin - keys.begin;
    const std::int64_t end = seen.end - keys.begin;
    const auto low = static_cast<float>(op.hidden_score);
    const bool replaces = op.hiding == ops::Hiding::Replace;
    const auto hidden = [=](float score) { return replaces ? low : score + low; };
    std::transform(scores, scores + begin, scores, hidden);
    std::transform(scores + end, scores + count, scores + end, hidden);
    if (shown) {
      const float* shows = rows_of(memory, *shown, place).data + keys.begin;
#pragma omp simd
      for (std::int64_t i = begin; i < end; ++i)
        scores[i] = shows[i] != 0 ? scores[i] : hidden(scores[i]);
    }
    if (bias) {
      const float* added = rows_of(memory, *bias, place).data + keys.begin;
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) scores[i] += added[i];
    }
    keep_scores(scores, keys, live(memory, place));
  }

  /// Takes `rows` queries from `first` on.
  void attend(const Memory& memory, const Place& first, std::int64_t rows, bool skips,
              float* room) const {
    Keys keys;
    for (std::int64_t row = first.row; row < first.row + rows; ++row) {
      const Keys own = live(memory, {first.batch, first.head, row});
      keys = keys.with(skips ? own.inside(window(row)) : own);
    }
    const Place first_key = {first.batch, first.head, keys.begin};
    const std::int64_t count = keys.count();
    const Matrix out = rows_of(memory, result, first);
    if (count <= 0) {
      const float blind = ranges && !sinks && op.guard == ops::Guard::None ? NAN : 0;
      for (std::int64_t row = 0; row < rows; ++row) {
        std::fill_n(out.data + row * out.step, value.shape[3], blind);
      }
      return;
    }
    const Matrix scores = {room, padded_scores(count, op.has_sinks)};
    if (query.shape[3] == 0) {
      std::fill_n(room, rows * scores.step, 0);
    } else {
      multiply(rows_of(memory, query, first), rows_of(memory, key, first_key), true, scores, rows,
               count, query.shape[3], op.scale);
    }
    vectorized([&] {
      for (std::int64_t row = 0; row < rows; ++row) {
        float* line = scores.data + row * scores.step;
        adjust(memory, {first.batch, first.head, first.row + row}, keys, line);
        const float* sink = sinks ? memory[*sinks] + first.head * sinks->strides[0] : nullptr;
        weigh_scores(line, count, sink, op.guard);
      }
    });
    multiply(scores, rows_of(memory, value, first_key), false, out, rows, value.shape[3], count, 1);
  }

  void run(const Memory& memory) const {
    constexpr std::int64_t kScoresInCache = 1 << 16;
    const std::int64_t heads = query.shape[1];
    const std::int64_t queries = query.shape[2];
    const std::int64_t width = padded_scores(key.shape[2], op.has_sinks);
    // The fewer the queries, the more keys lie outside all their windows.
    const std::int64_t most = op.look_ahead != kUnbounded || ranges
                                  ? 64
                                  : std::max<std::int64_t>(kScoresInCache / width, 64);
    const std::int64_t rows = pieces(queries, pieces(queries, most));
    const std::int64_t parts = pieces(queries, rows);
    const std::int64_t cost = rows * width * (query.shape[3] + value.shape[3]);
    parallel_for(query.shape[0] * heads * parts, cost, [&](std::int64_t begin, std::int64_t end) {
      const Tensor room(DType::Float32, {rows, width});
      bool skips = true;
      for (std::int64_t item = begin; item < end; ++item) {
        const Place first = {item / parts / heads, item / parts % heads, item % parts * rows};
        if (item == begin || first.row == 0) skips = can_skip(memory, first.batch, first.head);
        attend(memory, first, std::min(rows, queries - first.row), skips, room.data<float>());
      }
    });
  }
};

/// Converts the rows of a 16-bit cache that lie within its sample's ranges, and leaves out the
/// rest.
View with_live_rows(Plan& plan, const View& cache, const View& ranges) {
  const View wide = plan.allocate(cache.shape);
  plan.add({cache, ranges, wide}, [=](const Memory& memory) {
    const Dims& shape = cache.shape;
    parallel_for(shape[0] * shape[1], shape[2] * shape[3], [&](std::int64_t from, std::int64_t to) {
      for (std::int64_t item = from; item < to; ++item) {
        Keys live;
        for (std::int64_t row = 0; row < ranges.shape[1]; ++row) {
          live =
              live.with(Keys{0, shape[2]}.inside(range_of(memory, ranges, item / shape[1], row)));
        }
        auto* rows = memory.as<std::uint16_t>(cache) + item / shape[1] * cache.strides[0] +
                     item % shape[1] * cache.strides[1];
        const std::int64_t run = cache.strides[2] == shape[3] ? live.count() : 1;
        for (std::int64_t key = live.begin; key < live.end; key += run) {
          float* target = memory[wide] + (item * shape[2] + key) * shape[3];
          convert_elements(Tensor(cache.dtype, {run * shape[3]}, rows + key * cache.strides[2]),
                           Tensor(DType::Float32, {run * shape[3]}, target));
        }
      }
    });
  });
  return wide;
}

void add(const ops::Attention& op, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  const Dims shape = planner.shape(node.output());
  const std::int64_t keys = planner.shape(node.input(1))[2];
  if (keys == 0) return planner.define(node.output(), zeros(plan, shape));
  const ops::Attention::Extras extras = op.extras(node.inputs);
  std::optional<View> ranges;
  if (op.has_ranges) ranges = planner.view(extras.ranges).stretched({shape[0], shape[2], 2});
  const auto operand = [&](std::size_t index) {
    const Value* x = node.input(index);
    const std::optional<View> cache = planner.unconverted(x);
    if (index > 0 && ranges && cache && cache->strides[3] == 1) {
      return with_live_rows(plan, *cache, *ranges);
    }
    return as_matrices(plan, planner.view(x));
  };
  // In this order, joining the heads afterwards moves nothing.
  const Axes by_token = {0, 2, 1, 3};
  Heads heads = {op,         op.offset.evaluate(planner.sizes()), operand(0), operand(1),
                 operand(2), plan.allocate(shape, by_token)};
  std::vector<View> touched = {heads.query, heads.key, heads.value, heads.result};
  if (ranges) heads.ranges = touched.emplace_back(*ranges);
  if (op.has_sinks) heads.sinks = touched.emplace_back(planner.view(extras.sinks));
  for (const Value* given : std::span(node.inputs).subspan(op.first_mask())) {
    View mask = planner.view(given);
    mask = mask.stretched({mask.shape[0], mask.shape[1], mask.shape[2], keys});
    if (mask.strides[3] != 1) mask = arranged(plan, mask);
    (given->dtype() == DType::Bool ? heads.shown : heads.bias) =
        touched.emplace_back(mask.stretched({shape[0], shape[1], shape[2], keys}));
  }
  plan.add(touched, [heads](const Memory& memory) { heads.run(memory); });
  planner.define_rounded(node.output(), heads.result);
}

}  // namespace

void define_attention(Operators& table) { table.define<ops::Attention>(gives_floats, add); }

}  // namespace offramp::onednn
