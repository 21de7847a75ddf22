#include "ops/attention.h"

#include <oneapi/dnnl/dnnl.h>

#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "support/parallel.h"

// A thread takes some queries of one head through both products, so that their scores stay in its
// cache. Queries, keys and values are read where they lie.

namespace offramp::onednn {
namespace {

constexpr std::int64_t kUnbounded = ops::Attention::kUnbounded;

std::int64_t pieces(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

/// Rows of neighbours, `step` apart.
struct Matrix {
  float* data = nullptr;
  std::int64_t step = 0;
};

/// `result` [rows, columns] = `scale` * `left` [rows, depth] * `right`, which may be transposed.
void multiply(Matrix left, Matrix right, bool transposed, Matrix result, std::int64_t rows,
              std::int64_t columns, std::int64_t depth, double scale) {
  const dnnl_status_t status =
      dnnl_sgemm('N', transposed ? 'T' : 'N', rows, columns, depth, static_cast<float>(scale),
                 left.data, left.step, right.data, right.step, 0, result.data, result.step);
  require(status == dnnl_success, "oneDNN failed to multiply, with status {}", int{status});
}

/// The view with its last two axes as BLAS takes a matrix.
View as_matrices(Plan& plan, const View& view) {
  const bool fits = view.strides[3] == 1 && view.strides[2] >= view.shape[3];
  return fits ? view : arranged(plan, view);
}

struct Heads {
  const ops::Attention& op;
  std::int64_t offset = 0;
  View query, key, value, result;
  std::optional<View> mask = std::nullopt;
  bool mask_is_bool = false;

  struct Keys {
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  Keys window(std::int64_t row) const {
    const auto within = [&](std::int64_t position) {
      return std::clamp<std::int64_t>(position, 0, key.shape[2]);
    };
    return {op.look_back == kUnbounded ? 0 : within(offset + row - op.look_back),
            op.look_ahead == kUnbounded ? key.shape[2] : within(offset + row + op.look_ahead + 1)};
  }

  /// Caps and masks some scores of one query. Returns whether it sees a key.
  bool adjust(float* scores, const float* masks, std::int64_t count) const {
    if (const auto cap = static_cast<float>(op.softcap); cap > 0) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i)
        scores[i] = hyperbolic_tangent(scores[i] / cap) * cap;
    }
    if (masks == nullptr) return count > 0;
    const float hidden = mask_is_bool ? 0 : -kInfinity;
    const float shown = mask_is_bool ? 1 : 0;
    int sees = 0;
#pragma omp simd reduction(| : sees)
    for (std::int64_t i = 0; i < count; ++i) {
      scores[i] += masks[i] == hidden ? -kInfinity : masks[i] - shown;
      sees |= masks[i] != hidden ? 1 : 0;
    }
    return sees != 0;
  }

  void attend(const Memory& memory, std::int64_t batch, std::int64_t head, std::int64_t first,
              std::int64_t rows, float* room) const {
    const auto rows_of = [&](const View& view, std::int64_t row) {
      const std::int64_t own_head = head / (query.shape[1] / view.shape[1]);
      const Dims& step = view.strides;
      return Matrix{memory[view] + batch * step[0] + own_head * step[1] + row * step[2],
                    view.shape[2] > 1 ? step[2] : view.shape[3]};
    };
    const Keys keys = {window(first).begin, window(first + rows - 1).end};
    const std::int64_t count = keys.end - keys.begin;
    const Matrix out = rows_of(result, first);
    std::vector<bool> sees(rows);
    if (count > 0) {
      const Matrix scores = {room, padded(count)};
      if (query.shape[3] == 0) {
        std::fill_n(room, rows * scores.step, 0);
      } else {
        multiply(rows_of(query, first), rows_of(key, keys.begin), true, scores, rows, count,
                 query.shape[3], op.scale);
      }
      vectorized([&] {
        for (std::int64_t row = 0; row < rows; ++row) {
          const auto [begin, end] = window(first + row);
          float* line = scores.data + row * scores.step;
          const float* masks = mask ? rows_of(*mask, first + row).data + begin : nullptr;
          sees[row] = adjust(line + (begin - keys.begin), masks, end - begin);
          std::fill(line, line + (begin - keys.begin), -kInfinity);
          std::fill(line + (end - keys.begin), line + scores.step, -kInfinity);
          softmax(line, line, scores.step);
        }
      });
      multiply(scores, rows_of(value, keys.begin), false, out, rows, value.shape[3], count, 1);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!sees[row]) std::fill_n(out.data + row * out.step, value.shape[3], 0);
    }
  }

  /// Rows of scores are whole vectors.
  static std::int64_t padded(std::int64_t keys) { return pieces(keys, 16) * 16; }

  void run(const Memory& memory) const {
    constexpr std::int64_t kScoresInCache = 1 << 16;
    const std::int64_t heads = query.shape[1];
    const std::int64_t queries = query.shape[2];
    const std::int64_t width = padded(key.shape[2]);
    // The fewer the queries, the more keys lie outside all their windows.
    const std::int64_t most =
        op.look_ahead != kUnbounded ? 64 : std::max<std::int64_t>(kScoresInCache / width, 64);
    const std::int64_t rows = pieces(queries, pieces(queries, most));
    const std::int64_t parts = pieces(queries, rows);
    const std::int64_t cost = rows * width * (query.shape[3] + value.shape[3]);
    parallel_for(query.shape[0] * heads * parts, cost, [&](std::int64_t begin, std::int64_t end) {
      const Tensor room(DType::Float32, {rows, width});
      for (std::int64_t item = begin; item < end; ++item) {
        const std::int64_t first = item % parts * rows;
        attend(memory, item / parts / heads, item / parts % heads, first,
               std::min(rows, queries - first), room.data<float>());
      }
    });
  }
};

void add(const ops::Attention& op, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  const Dims shape = planner.shape(node.output());
  const std::int64_t keys = planner.shape(node.input(1))[2];
  if (keys == 0) return planner.define(node.output(), zeros(plan, shape));
  const auto operand = [&](std::size_t index) {
    return as_matrices(plan, planner.view(node.input(index)));
  };
  // In this order, joining the heads afterwards moves nothing.
  const Axes by_token = {0, 2, 1, 3};
  Heads heads = {op,         op.offset.evaluate(planner.sizes()), operand(0), operand(1),
                 operand(2), plan.allocate(shape, by_token)};
  std::vector<View> touched = {heads.query, heads.key, heads.value, heads.result};
  if (node.inputs.size() == 4) {
    View mask = planner.view(node.input(3));
    mask = mask.stretched({mask.shape[0], mask.shape[1], mask.shape[2], keys});
    if (mask.strides[3] != 1) mask = arranged(plan, mask);
    heads.mask = touched.emplace_back(mask.stretched({shape[0], shape[1], shape[2], keys}));
    heads.mask_is_bool = node.input(3)->dtype() == DType::Bool;
  }
  plan.add(touched, [heads](const Memory& memory) { heads.run(memory); });
  planner.define_rounded(node.output(), heads.result);
}

}  // namespace

void define_attention(Operators& table) { table.define<ops::Attention>(gives_floats, add); }

}  // namespace offramp::onednn
