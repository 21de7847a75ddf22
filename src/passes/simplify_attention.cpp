#include <cmath>
#include <ranges>

#include "ops/movement.h"
#include "passes/masks.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

constexpr std::size_t kMaxMoves = 8;

/// Moves a number by which `x` was multiplied, before any reshapes and transposes, into `scale`.
const Value* unscaled(Builder& b, const Value* x, double& scale, const Readers& readers) {
  std::vector<const Node*> moves;
  const Value* source = x;
  while (!readers.is_shared(source) && moves.size() < kMaxMoves &&
         (produced_by<ops::Reshape>(source) || produced_by<ops::Transpose>(source))) {
    moves.push_back(source->producer);
    source = source->producer->input(0);
  }
  const Value* operand = nullptr;
  double factor = 1;
  if (readers.is_shared(source) || !through_casts(scaled(any(operand), factor))(source)) return x;
  source = before_widening(operand);
  if (source->dtype() != x->dtype() || !is_usable_scale(scale * factor)) return x;
  scale *= factor;
  for (const Node* move : std::views::reverse(moves)) source = b.apply(move->op, {source}).at(0);
  return source;
}

/// What `x` repeats each head of, or null. The result has the heads in any of its leading axes.
const Value* unrepeated(const Value* x) {
  const Value* spread = produced_by<ops::Reshape>(x) ? x->producer->input(0) : x;
  const Value* source = before_broadcasts(spread);
  if (source == spread || spread->rank() < 4 || spread->shape()[0] != x->shape()[0] ||
      !end_alike(spread->shape(), x->shape(), 2)) {
    return nullptr;
  }
  Shape wanted = spread->shape();
  wanted.end()[-3] = 1;
  return source->shape() == wanted ? source : nullptr;
}

const Value* with_heads_merged(Builder& b, const Value* x) {
  const Shape& shape = x->shape();
  const Size heads = product(std::span(shape).subspan(1, shape.size() - 3));
  return b.reshape(x, {shape[0], heads, shape.end()[-2], shape.back()});
}

void share_heads(Builder& b, const Value*& key, const Value*& value) {
  const Value* keys = unrepeated(key);
  const Value* values = unrepeated(value);
  if (keys == nullptr || values == nullptr) return;
  keys = with_heads_merged(b, keys);
  values = with_heads_merged(b, values);
  if (keys->shape()[1] != values->shape()[1] || !is_static({{keys->shape()[1], key->shape()[1]}}) ||
      key->shape()[1] == 0) {
    return;
  }
  key = keys;
  value = values;
}

struct AnyAttention : Replacement {
  const ops::Attention* given = nullptr;
  Masks masks = {};

  Pattern pattern() { return op(given); }

  const Value* replace(Builder& b, const Value* matched) {
    ops::Attention op = *given;
    Values in = matched->producer->inputs;
    for (const std::size_t index : {0, 1}) in[index] = unscaled(b, in[index], op.scale, readers);
    share_heads(b, in[1], in[2]);
    masks.simplify(b, op, in);
    const bool has_bias = op.extras(in).bias != nullptr;
    op.finite_mask =
        has_bias && (op.finite_mask || std::isfinite(masks.facts(in.back(), b.symbols()).least));
    return b.call(op, in);
  }
};

}  // namespace

Graph simplify_attention(const Graph& graph, const Options& options) {
  return replace_matches<AnyAttention>(graph, options);
}

}  // namespace offramp::passes
