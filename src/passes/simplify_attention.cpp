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

/// What `x` repeats each head of, with the heads on that axis. Null if it repeats none.
const Value* unrepeated(Builder& b, const Value* x, std::int64_t axis = 1) {
  if (const auto* transpose = produced_by<ops::Transpose>(x); transpose != nullptr && axis == 1) {
    const std::int64_t before = transpose->order[axis];
    const Value* source = before != axis ? unrepeated(b, x->producer->input(0), before) : nullptr;
    return source != nullptr ? b.transpose(source, transpose->order) : nullptr;
  }
  const Value* spread = produced_by<ops::Reshape>(x) ? x->producer->input(0) : x;
  const Value* source = before_broadcasts(spread);
  const std::int64_t after = x->rank() - axis - 1;
  if (source == spread || spread->rank() < 4 || !end_alike(spread->shape(), x->shape(), after) ||
      !std::equal(x->shape().begin(), x->shape().begin() + axis, spread->shape().begin())) {
    return nullptr;
  }
  // The heads may span several axes, of which the last is the one that repeats.
  Shape wanted = spread->shape();
  wanted.end()[-after - 1] = 1;
  if (source->shape() != wanted) return nullptr;
  Shape shape = x->shape();
  shape[axis] = product(std::span(wanted).subspan(axis, wanted.size() - axis - after));
  return b.reshape(produced_by<ops::Reshape>(source) ? source->producer->input(0) : source, shape);
}

void share_heads(Builder& b, const Value*& key, const Value*& value) {
  const Value* keys = unrepeated(b, key);
  const Value* values = unrepeated(b, value);
  if (keys == nullptr || values == nullptr) return;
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
