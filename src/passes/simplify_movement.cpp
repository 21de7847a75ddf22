#include "backends/tensorrt/converters.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace offramp::passes {
namespace {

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

const Value* merged_transpose(Builder& b, const Value* x, Axes order) {
  if (const auto* earlier = produced_by<ops::Transpose>(x)) {
    for (std::int64_t& axis : order) axis = earlier->order[axis];
    x = x->producer->input(0);
  }
  Axes moved = order;
  std::erase_if(moved, [&](std::int64_t axis) { return x->shape()[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return merged_reshape(b, x, permuted(x->shape(), order));
  return b.transpose(x, order);
}

/// One transpose for axes that are merged, transposed, and split again into `shape`.
const Value* as_one_transpose(Builder& b, const Value* x, const Shape& shape) {
  const auto* transpose = produced_by<ops::Transpose>(x);
  if (transpose == nullptr || !produced_by<ops::Reshape>(x->producer->input(0))) return nullptr;
  const Value* merged = x->producer->input(0);
  const Value* source = merged->producer->input(0);
  const auto runs = runs_in(source->shape(), merged->shape());
  if (!runs || source->rank() > kMaxTransposeRank) return nullptr;
  Axes order;
  for (const std::int64_t axis : transpose->order) {
    order.insert(order.end(), (*runs)[axis].begin(), (*runs)[axis].end());
  }
  if (without_ones(permuted(source->shape(), order)) != without_ones(shape)) return nullptr;
  return merged_reshape(b, merged_transpose(b, source, order), shape);
}

/// Carries a reshape or a transpose back through the arithmetic before it, if it then meets
/// nothing but constants and the moves that it merges with.
class Carrier {
 public:
  Carrier(Builder& b, const Op& move, const Value* x, const Readers& readers)
      : b_(b),
        reshape_(move.as<ops::Reshape>()),
        transpose_(move.as<ops::Transpose>()),
        x_(x),
        readers_(readers) {}

  const Value* run() {
    if (reshape_ != nullptr) {
      const bool is_too_high = std::ssize(reshape_->shape) > kMaxArithmeticRank;
      if (is_too_high || !end_alike(x_->shape(), reshape_->shape, 1)) return nullptr;
      // Empty rows may change in number, which those of an operand that is not empty cannot.
      if (x_->shape().back() == 0) return nullptr;
    }
    return !x_->constant && !is_met(x_) && can_carry(x_) ? carried(x_) : nullptr;
  }

 private:
  bool is_met(const Value* x) const {
    if (reshape_ != nullptr) return produced_by<ops::Reshape>(x) != nullptr;
    const auto* earlier = produced_by<ops::Transpose>(x);
    const auto undoes = [&](std::int64_t axis) {
      return earlier->order[transpose_->order[axis]] == axis;
    };
    return earlier != nullptr && std::ranges::all_of(axes_between(0, x->rank()), undoes);
  }

  bool can_carry(const Value* x) {
    if (x->constant) return transpose_ != nullptr || varies_only_in_last(x, 1);
    if (reshape_ != nullptr &&
        !std::equal(x->shape().begin(), x->shape().end() - 1, x_->shape().begin())) {
      return false;
    }
    if (is_met(x)) return true;
    if (x->producer == nullptr || readers_.is_shared(x) || nodes_left_-- == 0) return false;
    const Node& node = *x->producer;
    if (is_product_by_weight(node)) {
      return reshape_ != nullptr && reshape_->shape.size() >= 2 && can_carry(node.input(0));
    }
    const auto can = [&](const Value* input) { return can_carry(input); };
    return node.op.facts().is_elementwise && std::ranges::all_of(node.inputs, can);
  }

  /// A constant with its last `count` extents, at the rank of the result.
  const Value* realigned(const Value* x, std::int64_t count) {
    Shape shape(reshape_->shape.size(), 1);
    std::copy(x->shape().end() - count, x->shape().end(), shape.end() - count);
    return b_.reshape(x, shape);
  }

  const Value* carried(const Value* x) {
    if (x->constant || is_met(x)) {
      if (transpose_ != nullptr) return merged_transpose(b_, x, transpose_->order);
      if (x->constant) return realigned(x, 1);
      Shape shape = reshape_->shape;
      shape.back() = x->shape().back();
      return merged_reshape(b_, x, shape);
    }
    const Node& node = *x->producer;
    Values inputs;
    for (const Value* input : node.inputs) {
      const bool is_weight = is_product_by_weight(node) && !inputs.empty();
      if (!is_weight) {
        inputs.push_back(carried(input));
      } else {
        inputs.push_back(node.op.as<ops::Linear>() ? input : realigned(input, 2));
      }
    }
    b_.set_source(node.source);
    return b_.apply(node.op, inputs).at(0);
  }

  Builder& b_;
  const ops::Reshape* reshape_;
  const ops::Transpose* transpose_;
  const Value* x_;
  const Readers& readers_;
  int nodes_left_ = kMaxCarriedNodes;
};

/// Elementwise operators stretch extents of 1 by themselves, so one broadcast operand can go
/// back to its source if another still has the result's extents.
const Value* without_broadcasts(Builder& b, const Node& node) {
  Values inputs = node.inputs;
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
  return inputs != node.inputs ? b.apply(node.op, inputs).at(0) : nullptr;
}

bool changes_nothing(const Node& node) {
  if (const auto* op = node.op.as<ops::Broadcast>()) return op->shape == node.input(0)->shape();
  if (const auto* op = node.op.as<ops::Cast>()) return op->to == node.input(0)->dtype();
  if (const auto* op = node.op.as<ops::Slice>()) {
    return op->shape == node.input(0)->shape() && op->steps == Shape(op->steps.size(), 1);
  }
  return node.op.as<ops::Concat>() && node.inputs.size() == 1;
}

const Value* simplify(Builder& b, const Node& node, const Readers& readers) {
  if (changes_nothing(node)) return node.input(0);
  if (node.op.facts().is_elementwise) return without_broadcasts(b, node);
  const auto* reshape = node.op.as<ops::Reshape>();
  const auto* transpose = node.op.as<ops::Transpose>();
  if (reshape == nullptr && transpose == nullptr) return nullptr;
  const Value* x = node.input(0);
  if (const Value* result = Carrier(b, node.op, x, readers).run()) return result;
  if (transpose != nullptr) return merged_transpose(b, x, transpose->order);
  const Value* result = as_one_transpose(b, x, reshape->shape);
  return result != nullptr ? result : merged_reshape(b, x, reshape->shape);
}

}  // namespace

Graph simplify_movement(const Graph& graph) { return replace_matches(graph, simplify); }

}  // namespace offramp::passes
