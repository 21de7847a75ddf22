#include <array>

#include "import/onnx/operators/plugins/plugins.h"
#include "ops/activation.h"
#include "ops/indexing.h"

namespace offramp::onnx {
namespace {

// Each level adds nodes of its own.
constexpr std::int64_t kMaxLevels = 64;

/// An element beside each point along one axis of its level, and its share in the point.
struct Tap {
  const Value* place;  ///< It is 0 if it would lie outside, where the share is 0.
  const Value* share;
};

/// The points lie between 0 and 1, from edge to edge.
std::array<Tap, 2> taps_of(Builder& b, const Value* points, const Value* extents) {
  const Value* length = b.cast(extents, points->dtype());
  const Value* at = b.sub(b.mul(points, length), 0.5);
  const Value* before = b.unary(ops::UnaryKind::Floor, at);
  const auto tap = [&](const Value* place, const Value* share) -> Tap {
    const Value* is_inside =
        b.binary(ops::BinaryKind::And, b.less_equal(0, place), b.less(place, length));
    return {b.cast(b.select(is_inside, place, 0), DType::Int64), b.select(is_inside, share, 0)};
  };
  const Value* beyond = b.sub(at, before);
  return {tap(before, b.sub(1, beyond)), tap(b.add(before, 1), beyond)};
}

/// (values [batch, places, heads, depth], the height and width of each level, where each starts
/// among the places, points [batch, queries, heads, levels, points, 2], their weights). It gathers
/// the corners itself, since the levels' shapes may be data. Gives [batch, queries, heads, depth].
const Value* deformable_attention(Builder& b, Site& node) {
  const Value* values = input_of_rank(node, 0, 4, "the values");
  const Value* points = b.widen(input_of_rank(node, 3, 6, "the sampling locations"));
  const Value* weights = b.cast(input_of_rank(node, 4, 5, "the weights"), points->dtype());
  const Size batch = values->shape()[0];
  const Size places = values->shape()[1];
  const Size heads = values->shape()[2];
  const Size levels = points->shape()[3];
  require(levels.is_constant() && levels.constant() > 0 && levels.constant() <= kMaxLevels,
          "it needs a fixed number of levels, up to {}, but has {}", kMaxLevels, levels);
  b.symbols().unify(points->shape()[5], 2, "the number of a point's coordinates and two");

  const Value* shapes = b.reshape(b.cast(node.input(1), DType::Int64), {levels, 2});
  const Value* starts = b.reshape(b.cast(node.input(2), DType::Int64), {levels, 1});
  const Value* widths = b.slice(shapes, 1, 1, 1);
  const auto coordinate = [&](int index) { return b.squeeze(b.slice(points, 5, index, 1), {5}); };
  const std::array rows = taps_of(b, coordinate(1), b.slice(shapes, 1, 0, 1));
  const std::array columns = taps_of(b, coordinate(0), widths);
  const Value* firsts = b.add(b.along_axis(b.mul(b.iota(batch), b.size(places)), 0, 5), starts);
  const Value* head = b.along_axis(b.iota(heads), 2, 5);
  const Value* table = b.reshape(values, {batch * places * heads, values->shape()[3]});

  // One level at a time, so that a back end which does not fuse them needs less memory.
  const Value* sum = nullptr;
  for (const Tap& row : rows) {
    for (const Tap& column : columns) {
      const Value* place = b.add(firsts, b.add(b.mul(row.place, widths), column.place));
      const Value* indices = b.add(b.mul(place, b.size(heads)), head);
      const Value* shares = b.unsqueeze(b.mul(b.mul(row.share, column.share), weights), {5});
      for (std::int64_t level = 0; level < levels.constant(); ++level) {
        const Value* read =
            b.call(ops::Gather{.wraps = false}, {table, b.slice(indices, 3, level, 1)});
        const Value* term = b.mul(b.cast(read, points->dtype()), b.slice(shares, 3, level, 1));
        sum = sum != nullptr ? b.add(sum, term) : term;
      }
    }
  }
  return b.cast(b.squeeze(b.reduce(ops::ReduceKind::Sum, sum, {4}), {3, 4}), values->dtype());
}

const Value* mmcv_deformable_attention(Builder& b, Site& node) {
  node.ignore("im2col_step");
  const Value* y = deformable_attention(b, node);
  const Shape& shape = y->shape();
  return b.reshape(y, {shape[0], shape[1], shape[2] * shape[3]});
}

/// The operands are [batch, tokens, depth]. It gives the weights too, and while nothing reads them,
/// the passes make one attention of it.
Values scaled_dot_product(Builder& b, Site& node) {
  const Value* query = input_of_rank(node, 0, 3, "the queries");
  const Value* key = input_of_rank(node, 1, 3, "the keys");
  const Value* depth = b.cast(b.size(query->shape()[2]), query->dtype());
  const Value* scores =
      b.matmul(b.div(query, b.unary(ops::UnaryKind::Sqrt, depth)), b.swap_axes(key, 1, 2));
  if (const Value* mask = node.optional_input(3)) scores = b.add(scores, mask);
  const Value* weights = b.call(ops::Softmax{2}, {scores});
  return {b.matmul(weights, node.input(2)), weights};
}

}  // namespace

void add_attention_plugins(Plugins& plugins) {
  plugins.add(kTensorRT, "MultiscaleDeformableAttnPlugin_TRT", deformable_attention, {"1", "2"});
  plugins.add(kMMDeploy, "MMCVMultiScaleDeformableAttention", mmcv_deformable_attention);
  plugins.add(kMMDeploy, "ScaledDotProductAttentionTRT", scaled_dot_product);
}

}  // namespace offramp::onnx
