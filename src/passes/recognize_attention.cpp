#include <cmath>

#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/masks.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/scores.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

constexpr int kMaxMoves = 8;

Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix_of(const Value* x, Shape shape) {
  shape.insert(shape.end(), x->shape().end() - 2, x->shape().end());
  return shape;
}

/// The step as one on scores with that many rows. A product may have a whole group's queries as its
/// rows, which the model then splits to mask them. Nothing if they are not made of its axes.
std::optional<MaskStep> for_rows(Builder& b, MaskStep step, const Size& rows) {
  step.operand = before_broadcasts(before_widening(step.operand));
  Shape shape = step.operand->shape();
  while (step.frame.end()[-2] != rows) {
    if (step.frame.size() == 2) return std::nullopt;
    if (shape.end()[-3] != 1 || shape.end()[-2] != 1) {
      std::copy(step.frame.end() - 3, step.frame.end() - 1, shape.end() - 3);
      step.operand = b.broadcast(step.operand, shape);
    }
    for (Shape* merged : {&shape, &step.frame}) {
      merged->end()[-3] = merged->end()[-3] * merged->end()[-2];
      merged->erase(merged->end() - 2);
    }
    step.operand = b.reshape(step.operand, shape);
  }
  return step;
}

/// Of [batch, heads, queries, 1]. Folding may have repeated a constant's numbers.
bool varies_only_by_head(const Value* x) {
  if (x->shape()[0] == 1 && x->shape()[2] == 1) return true;
  if (!x->constant || product(x->shape()) == 0) return false;
  const Dims& shape = x->constant->tensor.shape();
  const std::vector<double> numbers = elements<double>(x->constant->tensor);
  for (std::int64_t index = 0; index < std::ssize(numbers); ++index) {
    if (numbers[index] != numbers[index / shape[2] % shape[1] * shape[2]]) return false;
  }
  return true;
}

/// How the leading axes of the scores become a batch and heads.
class Heads {
 public:
  /// Models that merge the two do so by a reshape, which tells what they were.
  explicit Heads(const Node& scores) {
    Shape axes = leading(scores.output()->shape());
    const Value* split = nullptr;
    double factor = 1;
    const Pattern merged = op<ops::Reshape>(any(split));
    if (axes.size() == 1 && (scaled(merged, factor) || merged)(before_widening(scores.input(0)))) {
      const Shape& before = split->shape();
      if (before.size() == 4 && before[0] * before[1] == axes[0]) axes = leading(before);
    }
    if (axes.size() > 1) {
      heads_ = axes.back();
      axes.pop_back();
    }
    batch_ = product(axes);
  }

  /// Brings `x`, whose leading axes stretch to those of `frame`, to [batch or 1, heads or 1, ...].
  const Value* stretching(Builder& b, const Value* x, const Shape& frame) const {
    if (varies_only_in_last(x, 2)) return b.reshape(x, with_matrix_of(x, {1, 1}));
    Shape axes = leading(frame);
    if (axes.back() != heads_) {
      return b.reshape(b.broadcast(x, with_matrix_of(x, axes)),
                       with_matrix_of(x, {batch_, heads_}));
    }
    axes.back() = x->shape().end()[-3];
    if (varies_only_in_last(x, 3)) return b.reshape(x, with_matrix_of(x, {1, axes.back()}));
    x = b.broadcast(x, with_matrix_of(x, axes));
    return b.reshape(x, with_matrix_of(x, {batch_, axes.back()}));
  }

  /// The same, with the whole batch and at least the given heads.
  const Value* whole(Builder& b, const Value* x, const Size& heads) const {
    return b.broadcast(x, with_matrix_of(x, {batch_, x->shape()[1] == 1 ? heads : heads_}));
  }

  /// A vector with a number for each head, if that is all that a column of the scores holds.
  const Value* one_for_each(Builder& b, const Value* column) const {
    const Value* x = stretching(b, before_broadcasts(before_widening(column)), column->shape());
    if (!varies_only_by_head(x)) return nullptr;
    const Value* first = b.slice(b.slice(x, 0, 0, 1), 2, 0, 1);
    return b.reshape(b.broadcast(first, {1, heads_, 1, 1}), {heads_});
  }

  const Size& count() const { return heads_; }

 private:
  Size batch_ = 1;
  Size heads_ = 1;
};

/// Swaps the last two axes before the reshapes and the scale that follow a transpose, so that the
/// two transposes meet and cancel.
const Value* transposed(Builder& b, const Value* x, int moves_left = kMaxMoves) {
  const std::int64_t last = x->rank() - 1;
  if (moves_left > 0 && keeps_matrices(x)) {
    Shape shape = x->shape();
    std::swap(shape[last - 1], shape[last]);
    const Value* source = transposed(b, x->producer->input(0), moves_left - 1);
    return b.reshape(produced_by<ops::Reshape>(source) ? source->producer->input(0) : source,
                     shape);
  }
  const Value* arithmetic = before_casts(x);
  const Value* operand = nullptr;
  if (double factor = 1; moves_left > 0 && scaled(any(operand), factor)(arithmetic)) {
    const Value* source = transposed(b, before_widening(operand), moves_left - 1);
    Values inputs = arithmetic->producer->inputs;
    std::ranges::replace(inputs, operand, b.cast(source, arithmetic->dtype()));
    return b.cast(b.apply(arithmetic->producer->op, inputs).at(0), x->dtype());
  }
  const auto* earlier = produced_by<ops::Transpose>(x);
  if (earlier == nullptr) return b.swap_axes(x, last - 1, last);
  Axes order = earlier->order;
  std::swap(order[last - 1], order[last]);
  return b.transpose(x->producer->input(0), order);
}

/// softmax(query * key) * value
struct SpelledAttention : Replacement {
  std::optional<Scores> scores = std::nullopt;
  Masks masks = {};

  Pattern pattern() {
    const auto has_scores = [this](const Value* weights) {
      scores = read_scores(weights, readers);
      // A product by weights is a layer that happens to have a softmax, as a router has.
      return scores && !scores->product->input(1)->constant;
    };
    return op<ops::MatMul>(where(is_computable_float) && where(has_scores));
  }

  const Value* replace(Builder& b, const Value* matched) {
    const Node& node = *matched->producer;
    const Shape& first_frame = scores->product->output()->shape();
    const Shape& last_frame = node.input(0)->shape();
    const auto fits = [](const Size& own, const Size& frame) { return own == 1 || own == frame; };
    if (!end_alike(first_frame, last_frame, 2) ||
        !std::ranges::equal(leading(node.input(1)->shape()), leading(last_frame), fits)) {
      return nullptr;
    }

    const Heads heads(*scores->product);
    // The operator itself takes the first product in float32.
    const auto factor = [&](std::size_t index) {
      const Value* x = scores->product->input(index);
      const DType dtype = node.input(0)->dtype();
      return x->dtype() == dtype ? x : b.cast(before_widening(x), dtype);
    };
    const Value* query = heads.stretching(b, factor(0), first_frame);
    const Value* key = heads.stretching(b, transposed(b, factor(1)), first_frame);
    const Value* value = heads.stretching(b, node.input(1), last_frame);
    const Size key_heads = key->shape()[1] == 1 ? value->shape()[1] : key->shape()[1];
    const Values operands = {heads.whole(b, query, heads.count()), heads.whole(b, key, key_heads),
                             heads.whole(b, value, key_heads)};
    const Value* y = attend(b, heads, operands);
    return y != nullptr ? b.reshape(y, with_matrix_of(y, leading(last_frame))) : nullptr;
  }

  const Size& rows() const { return scores->product->output()->shape().end()[-2]; }

  /// All the steps as one choice and then one bias. Either may be null.
  struct Joined {
    const Value* shown = nullptr;
    double fill = -INFINITY;
    const Value* bias = nullptr;
  };

  /// Nothing if joining would change what the steps do.
  std::optional<Joined> join_masks(Builder& b, const Heads& heads) {
    Joined joined;
    auto& [shown, fill, bias] = joined;
    for (const MaskStep& step : scores->masks) {
      const std::optional<MaskStep> own = for_rows(b, step, rows());
      if (!own) return std::nullopt;
      const Value* operand = heads.stretching(b, own->operand, own->frame);
      if (step.fill) {
        if (shown != nullptr && fill != *step.fill) return std::nullopt;
        if (step.hides_where_true) operand = b.unary(ops::UnaryKind::Not, operand);
        shown = ops::restrict_mask(b, shown, operand);
        fill = *step.fill;
        if (bias != nullptr) bias = b.select(operand, bias, 0);
      } else if (bias == nullptr) {
        bias = operand;
      } else {
        if (holds_all_of(operand->dtype(), bias->dtype())) bias = b.cast(bias, operand->dtype());
        if (!holds_all_of(bias->dtype(), operand->dtype())) return std::nullopt;
        bias = b.add(bias, b.cast(operand, bias->dtype()));
        // In fewer bits than the model adds them in, two low biases may make minus infinity.
        if (!holds_all_of(bias->dtype(), step.operand->dtype()) &&
            std::isinf(masks.facts(bias, b.symbols()).least)) {
          return std::nullopt;
        }
      }
    }
    return joined;
  }

  const Value* attend(Builder& b, const Heads& heads, Values in) {
    const std::optional<Joined> joined = join_masks(b, heads);
    if (!joined) return nullptr;
    ops::Attention op = {
        .scale = scores->scale, .softcap = scores->softcap, .guard = scores->guard};
    if (joined->shown != nullptr) {
      op.hiding = ops::Hiding::Replace;
      op.hidden_score = joined->fill;
    }
    const Value* sinks = nullptr;
    if (scores->sinks != nullptr) {
      if (scores->sinks->shape().end()[-2] == rows()) sinks = heads.one_for_each(b, scores->sinks);
      if (sinks == nullptr) return nullptr;
    }
    in = op.with_extras(in, {.sinks = sinks, .choice = joined->shown, .bias = joined->bias});
    masks.simplify(b, op, in);
    const Value* bias = op.extras(in).bias;
    return bias == nullptr || bias->dtype() == in[0]->dtype() ? b.call(op, in) : nullptr;
  }
};

}  // namespace

Graph recognize_attention(const Graph& graph, const Options& options) {
  return replace_matches<SpelledAttention>(graph, options);
}

}  // namespace offramp::passes
