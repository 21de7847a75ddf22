#include "passes/ramps.h"

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "passes/patterns.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;
using ops::CompareKind;

constexpr std::size_t kMaxValues = 96;

// No arithmetic on ramps within this can overflow.
constexpr std::int64_t kMaxNumber = 1 << 20;

Ramp flat(const Size& value, std::int64_t rank) { return {value, Dims(rank, 0)}; }

/// one + factor * other
Ramp plus(Ramp one, std::int64_t factor, const Ramp& other) {
  one.start = one.start + other.start * factor;
  for (std::size_t axis = 0; axis < one.steps.size(); ++axis) {
    one.steps[axis] += factor * other.steps[axis];
  }
  return one;
}

bool is_small(const Ramp& ramp) {
  const auto small = [](std::int64_t n) { return n >= -kMaxNumber && n <= kMaxNumber; };
  return small(ramp.start.offset()) && std::ranges::all_of(ramp.steps, small) &&
         std::ranges::all_of(ramp.start.terms(), small, &Size::Term::coefficient);
}

/// For a reshape that only adds and drops extents of 1.
std::optional<Ramp> reshaped(const Ramp& x, const Shape& from, const Shape& to) {
  Ramp result = flat(x.start, std::ssize(to));
  if (x.is_flat()) return result;
  std::size_t source = 0;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (source < from.size() && from[source] == 1) ++source;
    if (source == from.size() || from[source] != to[axis]) return std::nullopt;
    result.steps[axis] = x.steps[source++];
  }
  return result;
}

}  // namespace

bool Ramp::is_flat() const { return steps == Dims(steps.size(), 0); }

Ramps::Ramps(Symbols symbols, const Shape& shape) : symbols_(std::move(symbols)) {
  for (const Size& extent : shape) {
    if (extent.as_symbol() && symbols_.bounds(extent).max >= 1) {
      symbols_.require({1, Requirement::Relation::AtMost, extent, "a mask that has an element"});
    }
  }
}

std::optional<Ramp> Ramps::of(const Value* x) {
  if (const auto found = known_.find(x); found != known_.end()) return found->second;
  if (known_.size() >= kMaxValues) return std::nullopt;
  std::optional<Ramp>& ramp = known_[x];
  if (x->dtype() != DType::Int64 && x->dtype() != DType::Bool) return std::nullopt;
  if (const std::optional<double> value = number_in(x); value && std::abs(*value) <= kMaxNumber) {
    ramp = flat(static_cast<std::int64_t>(*value), x->rank());
  } else if (x->producer != nullptr) {
    ramp = follow(*x->producer);
  }
  if (ramp && !is_small(*ramp)) ramp.reset();
  if (!ramp) return std::nullopt;
  ramp->start = symbols_.simplify(ramp->start);
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    if (symbols_.known_at_most(x->shape()[axis], 1)) ramp->steps[axis] = 0;
  }
  return ramp;
}

std::optional<Ramp> Ramps::follow(const Node& node) {
  if (node.op.as<ops::Iota>()) return Ramp{0, {1}};
  if (const auto* op = node.op.as<ops::Sizes>()) {
    if (op->values.size() != 1 || op->dtype != DType::Int64) return std::nullopt;
    return flat(op->values[0], node.output()->rank());
  }
  if (const auto* op = node.op.as<ops::Concat>()) return joined(node, op->axis);
  if (node.op.as<ops::GatherNd>()) return gathered(node);
  if (node.op.as<ops::Compare>()) return decided(node);

  std::optional<Ramp> x = node.inputs.empty() ? std::nullopt : of(node.input(0));
  if (!x) return std::nullopt;
  const bool is_bool = node.input(0)->dtype() == DType::Bool;
  if (node.op.as<ops::Cast>()) return is_bool ? x : std::nullopt;
  if (is<ops::Unary>(node, ops::UnaryKind::Not) && is_bool) return Ramp{1 - x->start, x->steps};
  if (node.op.as<ops::Cumulative>()) {
    const bool sums_zeros = is<ops::Cumulative>(node, ops::ReduceKind::Sum) && x->start == 0;
    return sums_zeros && x->is_flat() ? x : std::nullopt;
  }
  const bool adds = is<ops::Binary>(node, BinaryKind::Add);
  if (!adds && !is<ops::Binary>(node, BinaryKind::Sub)) return moved(node, *x);
  const std::optional<Ramp> y = of(node.input(1));
  return y ? std::optional(plus(*x, adds ? 1 : -1, *y)) : std::nullopt;
}

std::optional<Ramp> Ramps::moved(const Node& node, const Ramp& x) const {
  if (const auto* op = node.op.as<ops::Reshape>()) {
    return reshaped(x, node.input(0)->shape(), op->shape);
  }
  if (node.op.as<ops::Broadcast>()) {
    return before_broadcasts(node.output()) != node.output() ? std::optional(x) : std::nullopt;
  }
  const auto* op = node.op.as<ops::Slice>();
  if (op == nullptr || op->steps != Shape(op->steps.size(), 1)) return std::nullopt;
  Ramp result = x;
  for (std::size_t axis = 0; axis < x.steps.size(); ++axis) {
    const Size start = symbols_.simplify(op->starts[axis]);
    if (!is_small({start, {}})) return std::nullopt;
    result.start = result.start + start * x.steps[axis];
  }
  return result;
}

std::optional<Ramp> Ramps::joined(const Node& node, std::int64_t axis) {
  std::vector<Ramp> parts;
  std::int64_t step = 0;
  for (const Value* input : node.inputs) {
    const std::optional<Ramp> part = of(input);
    if (!part) return std::nullopt;
    if (part->steps[axis] != 0) step = part->steps[axis];
    parts.push_back(*part);
  }
  Ramp result = parts[0];
  result.steps[axis] = step;
  Size start = result.start;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const Size& length = node.input(index)->shape()[axis];
    if (symbols_.known_at_most(length, 1)) parts[index].steps[axis] = step;
    if (parts[index].steps != result.steps || !symbols_.known_equal(parts[index].start, start)) {
      return std::nullopt;
    }
    start = start + length * step;
  }
  return result;
}

/// As indexing with one tensor for each axis is imported: those are joined on a last axis.
std::optional<Ramp> Ramps::gathered(const Node& node) {
  const Value* indices = node.input(1);
  const auto* concat = produced_by<ops::Concat>(indices);
  const std::optional<Ramp> data = of(node.input(0));
  if (!data || node.op.as<ops::GatherNd>()->batch_axes != 0) return std::nullopt;
  if (data->is_flat()) return flat(data->start, node.output()->rank());
  if (concat == nullptr || concat->axis != indices->rank() - 1 ||
      indices->producer->inputs.size() != data->steps.size()) {
    return std::nullopt;
  }
  Ramp result = flat(data->start, node.output()->rank());
  for (std::size_t axis = 0; axis < data->steps.size(); ++axis) {
    const Value* coordinates = indices->producer->input(axis);
    if (coordinates->shape().back() != 1) return std::nullopt;
    if (data->steps[axis] == 0) continue;
    const std::optional<Ramp> index = of(coordinates);
    if (!index || !is_never_negative(*index, coordinates->shape())) return std::nullopt;
    result = plus(result, data->steps[axis], *index);
  }
  return result;
}

std::optional<Ramp> Ramps::decided(const Node& comparison) {
  const Value* x = comparison.output();
  if (is<ops::Compare>(comparison, CompareKind::Equal)) {
    const std::optional<Ramp> left = of(comparison.input(0));
    const std::optional<Ramp> right = of(comparison.input(1));
    const bool equal = left && right && left->steps == right->steps && left->start == right->start;
    return equal ? std::optional(flat(1, x->rank())) : std::nullopt;
  }
  for (const bool outcome : {false, true}) {
    const std::optional<Ramp> ramp = margin(x, outcome);
    if (ramp && is_never_negative(*ramp, x->shape())) return flat(outcome ? 1 : 0, x->rank());
  }
  return std::nullopt;
}

std::optional<Ramp> Ramps::margin(const Value* x, bool outcome) {
  const auto* op = produced_by<ops::Compare>(x);
  if (op == nullptr || op->kind == CompareKind::Equal) return std::nullopt;
  const std::optional<Ramp> left = of(x->producer->input(0));
  const std::optional<Ramp> right = of(x->producer->input(1));
  if (!left || !right) return std::nullopt;
  Ramp result = outcome ? plus(*right, -1, *left) : plus(*left, -1, *right);
  if ((op->kind == CompareKind::Less) == outcome) result.start = result.start - 1;
  return result;
}

bool Ramps::is_never_negative(const Ramp& ramp, const Shape& shape) const {
  Size least = ramp.start;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (ramp.steps[axis] < 0) least = least + (shape[axis] - 1) * ramp.steps[axis];
  }
  return symbols_.known_at_most(0, least);
}

}  // namespace offramp::passes
