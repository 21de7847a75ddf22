#include "backends/tensorrt/converters.h"
#include "ir/lent.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

constexpr int kMaxCarriedNodes = 16;

// No node gains axes beyond these: that would undo `fold_high_ranks`, or lose it a back end.
constexpr std::int64_t kMaxTransposeRank = tensorrt::kMaxRank;
constexpr std::int64_t kMaxArithmeticRank = 4;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// For each axis of `merged`, the run of axes of `shape` that it is made of, if all are so made.
std::optional<std::vector<Axes>> runs_in(const Shape& shape, const Shape& merged) {
  std::vector<Axes> runs;
  std::int64_t axis = 0;
  for (const Size& extent : merged) {
    Axes& run = runs.emplace_back();
    Size covered = 1;
    while (axis < std::ssize(shape) && (covered != extent || shape[axis] == 1)) {
      covered = covered * shape[axis];
      run.push_back(axis++);
    }
    if (covered != extent) return std::nullopt;
  }
  return axis == std::ssize(shape) ? std::optional(runs) : std::nullopt;
}

const Value* merged_reshape(Builder& b, const Value* x, const Shape& shape) {
  return b.reshape(produced_by<ops::Reshape>(x) ? x->producer->input(0) : x, shape);
}

/// Whether the axes that are longer than 1 stay in their order.
bool moves_nothing(const Value* x, Axes order) {
  std::erase_if(order, [&](std::int64_t axis) { return x->shape()[axis] == 1; });
  return std::ranges::is_sorted(order);
}

const Value* merged_transpose(Builder& b, const Value* x, Axes order) {
  if (const auto* earlier = produced_by<ops::Transpose>(x)) {
    for (std::int64_t& axis : order) axis = earlier->order[axis];
    x = x->producer->input(0);
  }
  if (moves_nothing(x, order)) return merged_reshape(b, x, permuted(x->shape(), order));
  return b.transpose(x, order);
}

struct IdleMove : Replacement {
  const ops::Slice* slice = nullptr;

  Pattern pattern() {
    const auto takes_every = [this](const Value* x) { return slice->steps == Shape(x->rank(), 1); };
    const auto keeps_type = [](const Value* x) {
      return x->producer->inputs.size() == 1 && x->type == x->producer->input(0)->type;
    };
    return (op<ops::Reshape>() || op<ops::Broadcast>() || op<ops::Cast>() || op<ops::Concat>() ||
            (op(slice) && where(takes_every))) &&
           where(keeps_type);
  }

  const Value* replace(Builder& /*b*/, const Value* matched) const {
    return matched->producer->input(0);
  }
};

struct ChainedReshape : Replacement {
  const Value* x = nullptr;

  Pattern pattern() { return op<ops::Reshape>((op<ops::Reshape>() || constant()) && any(x)); }

  const Value* replace(Builder& b, const Value* matched) const {
    return merged_reshape(b, x, matched->shape());
  }
};

struct ChainedTranspose : Replacement {
  const ops::Transpose* transpose = nullptr;
  const Value* x = nullptr;

  Pattern pattern() {
    const auto is_idle = [this](const Value* y) { return moves_nothing(y, transpose->order); };
    return op(transpose, (op<ops::Transpose>() || constant() || where(is_idle)) && any(x));
  }

  const Value* replace(Builder& b, const Value* /*matched*/) const {
    return merged_transpose(b, x, transpose->order);
  }
};

/// Axes that are merged, transposed, and split again.
struct MergedTranspose : Replacement {
  const ops::Transpose* transpose = nullptr;
  const Value* merged = nullptr;
  const Value* source = nullptr;

  Pattern pattern() {
    return op<ops::Reshape>(op(transpose, op<ops::Reshape>(any(source)) && any(merged)));
  }

  const Value* replace(Builder& b, const Value* matched) const {
    const auto runs = runs_in(source->shape(), merged->shape());
    if (!runs || source->rank() > kMaxTransposeRank) return nullptr;
    Axes order;
    for (const std::int64_t axis : transpose->order) {
      order.insert(order.end(), (*runs)[axis].begin(), (*runs)[axis].end());
    }
    const Shape& shape = matched->shape();
    if (without_ones(permuted(source->shape(), order)) != without_ones(shape)) return nullptr;
    return merged_reshape(b, merged_transpose(b, source, order), shape);
  }
};

/// Carries a reshape or a transpose back through the arithmetic before it, if it then meets
/// nothing but constants and the moves that it merges with.
struct CarriedMove : Replacement {
  const ops::Reshape* reshape = nullptr;
  const ops::Transpose* transpose = nullptr;
  const Value* moved = nullptr;
  int nodes_left = 0;

  Pattern pattern() {
    return (op<ops::Reshape>(any(moved)) || op<ops::Transpose>(any(moved))) &&
           where([this](const Value* x) { return can_start(x->producer->op); });
  }

  const Value* replace(Builder& b, const Value* /*matched*/) const { return carried(b, moved); }

  bool can_start(const Op& move) {
    reshape = move.as<ops::Reshape>();
    transpose = move.as<ops::Transpose>();
    nodes_left = kMaxCarriedNodes;
    if (reshape != nullptr) {
      const bool is_too_high = std::ssize(reshape->shape) > kMaxArithmeticRank;
      if (is_too_high || !end_alike(moved->shape(), reshape->shape, 1)) return false;
      // Empty rows may change in number, which those of an operand that is not empty cannot.
      if (moved->shape().back() == 0) return false;
    }
    return !is_fixed(moved) && !is_met(moved) && can_carry(moved);
  }

  static bool is_fixed(const Value* x) { return x->constant || is_lent(before_reshapes(x)); }

  static bool is_layer(const Node& node) {
    return is_product_by_weight(node) || (node.op.as<ops::Linear>() && is_lent(node.input(1)));
  }

  bool is_met(const Value* x) const {
    if (reshape != nullptr) return produced_by<ops::Reshape>(x) != nullptr;
    const auto* earlier = produced_by<ops::Transpose>(x);
    const auto undoes = [&](std::int64_t axis) {
      return earlier->order[transpose->order[axis]] == axis;
    };
    return earlier != nullptr && std::ranges::all_of(axes_between(0, x->rank()), undoes);
  }

  bool can_carry(const Value* x) {
    if (x->constant) return transpose != nullptr || varies_only_in_last(x, 1);
    if (is_fixed(x)) return varies_only_in_last(x, 1);
    if (reshape != nullptr &&
        !std::equal(x->shape().begin(), x->shape().end() - 1, moved->shape().begin())) {
      return false;
    }
    if (is_met(x)) return true;
    if (x->producer == nullptr || readers.is_shared(x) || nodes_left-- == 0) return false;
    const Node& node = *x->producer;
    if (is_layer(node)) {
      return reshape != nullptr && reshape->shape.size() >= 2 && can_carry(node.input(0));
    }
    const auto can = [&](const Value* input) { return can_carry(input); };
    return node.op.facts().is_elementwise && std::ranges::all_of(node.inputs, can);
  }

  /// A constant with its last `count` extents, at the rank of the result.
  const Value* realigned(Builder& b, const Value* x, std::int64_t count) const {
    Shape shape(reshape->shape.size(), 1);
    std::copy(x->shape().end() - count, x->shape().end(), shape.end() - count);
    return merged_reshape(b, x, shape);
  }

  const Value* carried(Builder& b, const Value* x) const {
    if (is_fixed(x) || is_met(x)) {
      if (transpose != nullptr) return merged_transpose(b, x, transpose->order);
      if (is_fixed(x)) return realigned(b, x, 1);
      Shape shape = reshape->shape;
      shape.back() = x->shape().back();
      return merged_reshape(b, x, shape);
    }
    const Node& node = *x->producer;
    Values inputs;
    for (const Value* input : node.inputs) {
      const bool is_weight = is_layer(node) && !inputs.empty();
      if (!is_weight) {
        inputs.push_back(carried(b, input));
      } else {
        inputs.push_back(node.op.as<ops::Linear>() ? input : realigned(b, input, 2));
      }
    }
    b.set_source(node.source);
    return b.apply(node.op, inputs).at(0);
  }
};

/// Elementwise operators stretch extents of 1 by themselves, so one broadcast operand can go
/// back to its source if another still has the result's extents.
struct StretchedOperand : Replacement {
  Values inputs = {};

  Pattern pattern() {
    return where([this](const Value* x) { return spares_any(*x->producer); });
  }

  const Value* replace(Builder& b, const Value* matched) const {
    return b.apply(matched->producer->op, inputs).at(0);
  }

  bool spares_any(const Node& node) {
    if (!node.op.facts().is_elementwise) return false;
    inputs = node.inputs;
    for (const Value*& input : inputs) {
      if (!produced_by<ops::Broadcast>(input)) continue;
      const Value* source = input->producer->input(0);
      const auto is_spared = [&](std::int64_t axis) {
        const Size& extent = input->shape()[axis];
        const auto supplies = [&](const Value* const& other) {
          return &other != &input && other->shape()[axis] == extent;
        };
        return source->shape()[axis] == extent ||
               (source->shape()[axis] == 1 && std::ranges::any_of(inputs, supplies));
      };
      if (std::ranges::all_of(axes_between(0, input->rank()), is_spared)) input = source;
    }
    return inputs != node.inputs;
  }
};

}  // namespace

Graph simplify_movement(const Graph& graph) {
  return replace_matches<IdleMove, StretchedOperand, CarriedMove, MergedTranspose, ChainedTranspose,
                         ChainedReshape>(graph);
}

}  // namespace offramp::passes
