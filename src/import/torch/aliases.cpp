#include "import/torch/aliases.h"

#include <algorithm>
#include <utility>

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/pairs.h"

namespace offramp::torch {
namespace {

bool conjugates(const Step& step) {
  return ops::pairs::is_conjugation(step.op, step.other_operands);
}

bool keeps_every_element(const Step& step) {
  return step.op.as<ops::Reshape>() || step.op.as<ops::Transpose>() || step.op.as<ops::BitCast>() ||
         conjugates(step);
}

bool may_repeat_elements(const Step& step) {
  return step.op.as<ops::Broadcast>() || step.op.as<ops::Gather>();
}

const Value* follow(Builder& b, const Value* x, std::span<const Step> steps) {
  for (const Step& step : steps) {
    Values operands = step.other_operands;
    operands.insert(operands.begin(), x);
    x = b.apply(step.op, operands).at(0);
  }
  return x;
}

/// The inverse of `Gather`.
const Value* scatter_along(Builder& b, const Value* base, std::int64_t axis, const Value* indices,
                           const Value* update) {
  Shape shape = base->shape();
  shape[axis] = product(indices->shape());
  if (shape[axis] == 0) return base;
  indices = b.broadcast(b.along_axis(indices, axis, base->rank()), shape);
  return b.call(ops::ScatterElements{axis}, {base, indices, b.reshape(update, shape)});
}

/// Takes the steps on the elements' positions to learn where each belongs. It suits any steps.
const Value* write_by_position(Builder& b, const Value* base, std::span<const Step> steps,
                               const Value* update) {
  const Size count = product(base->shape());
  const Value* positions = follow(b, b.reshape(b.iota(count), base->shape()), steps);
  return b.reshape(scatter_along(b, b.reshape(base, {count}), 0, positions, update), base->shape());
}

const Value* write_slice(Builder& b, const Value* base, const Step& step, const Value* update) {
  const auto& [starts, shape, strides] = *step.op.as<ops::Slice>();
  Axes cut;
  for (std::int64_t axis = 0; axis < base->rank(); ++axis) {
    const bool is_whole = starts[axis] == 0 && shape[axis] == base->shape()[axis];
    if (!is_whole || strides[axis] != 1) cut.push_back(axis);
  }
  if (cut.size() != 1) return write_by_position(b, base, {&step, 1}, update);

  const std::int64_t axis = cut[0];
  const Size& start = starts[axis];
  if (shape[axis] == 0) return base;
  if (strides[axis] != 1) {
    const Value* offsets = b.mul(b.iota(shape[axis]), b.size(strides[axis]));
    return scatter_along(b, base, axis, b.add(offsets, b.size(start)), update);
  }
  const Size end = start + shape[axis];
  const Size rest = base->shape()[axis] - end;
  Values parts;
  if (start != 0) parts.push_back(b.slice(base, axis, 0, start));
  parts.push_back(update);
  if (rest != 0) parts.push_back(b.slice(base, axis, end, rest));
  return b.reshape(b.concat(parts, axis), base->shape());
}

const Value* undo(Builder& b, const Value* base, const Step& step, const Value* update) {
  if (step.op.as<ops::Reshape>()) return b.reshape(update, base->shape());
  if (step.op.as<ops::BitCast>()) return b.call(ops::BitCast{base->dtype()}, {update});
  if (conjugates(step)) return follow(b, update, {&step, 1});
  if (step.op.as<ops::Slice>()) return write_slice(b, base, step, update);
  if (const auto* transpose = step.op.as<ops::Transpose>()) {
    return b.transpose(update, inverse_order(transpose->order));
  }
  if (const auto* gather = step.op.as<ops::Gather>()) {
    return scatter_along(b, base, gather->axis, step.other_operands.at(0), update);
  }
  return write_by_position(b, base, {&step, 1}, update);
}

/// The axes from the outermost in, if the elements lie side by side in that order.
std::optional<Axes> dense_order(const Shape& shape, const Shape& strides) {
  Axes order;
  Axes rest = axes_between(0, std::ssize(shape));
  for (Size stride = 1; !rest.empty();) {
    auto next = std::ranges::find_if(rest, [&](std::int64_t axis) { return shape[axis] == 1; });
    if (next == rest.end()) {
      next = std::ranges::find_if(rest, [&](std::int64_t axis) { return strides[axis] == stride; });
    }
    if (next == rest.end()) return std::nullopt;
    stride = stride * shape[*next];
    order.insert(order.begin(), *next);
    rest.erase(next);
  }
  return order;
}

}  // namespace

Trail::Trail(Builder& around)
    : builder_(around.graph(), [this, &around](Builder&, const Node& node) {
        Values results = around.apply(node.op, node.inputs, node.bodies);
        if (results.size() == 1 && !node.inputs.empty()) made_by_.emplace(results[0], node);
        return results;
      }) {
  builder_.set_source(around.source());
}

std::optional<Steps> Trail::between(const Value* from, const Value* to) const {
  Steps steps;
  while (to != from) {
    const auto found = made_by_.find(to);
    if (found == made_by_.end()) return std::nullopt;
    const Node& node = found->second;
    const Step step = {node.op, Values(node.inputs.begin() + 1, node.inputs.end())};
    if (!keeps_every_element(step) && !may_repeat_elements(step) && !step.op.as<ops::Slice>()) {
      return std::nullopt;
    }
    steps.insert(steps.begin(), step);
    to = node.input(0);
  }
  return steps;
}

const Value* write_back(Builder& b, const Value* base, std::span<const Step> steps,
                        const Value* update) {
  // A write to one repeat of an element must not meet the others, which are stale.
  auto undone = std::ranges::find_if(steps, may_repeat_elements);
  if (undone != steps.end() && std::all_of(undone + 1, steps.end(), keeps_every_element)) {
    undone = steps.end();
  }
  Values bases = {base};
  for (auto step = steps.begin(); step != undone; ++step) {
    bases.push_back(follow(b, bases.back(), {step, 1}));
  }
  if (undone != steps.end()) {
    update = write_by_position(b, bases.back(), {undone, steps.end()}, update);
  }
  for (std::size_t index = bases.size() - 1; index-- > 0;) {
    update = undo(b, bases[index], steps[index], update);
  }
  return update;
}

// One link at a time, or a long chain would overflow the stack.
Alias::Link::~Link() {
  while (previous.use_count() == 1) previous = std::exchange(previous->previous, nullptr);
}

Steps Alias::steps() const {
  Steps all;
  for (const Link* link = last_step_.get(); link != nullptr; link = link->previous.get()) {
    all.push_back(link->step);
  }
  std::ranges::reverse(all);
  return all;
}

Alias::Alias(const Value* value, const TensorDef* layout)
    : storage_(std::make_shared<Storage>(value, layout)), value_(value) {}

Alias Alias::view(const Steps& steps, const Value* value) const {
  Alias result = *this;
  for (const Step& step : steps)
    result.last_step_ = std::make_shared<Link>(step, result.last_step_);
  result.value_ = value;
  result.writes_seen_ = storage_->writes;
  return result;
}

Alias Alias::root() const {
  Alias result = view({});
  result.last_step_ = nullptr;
  return result;
}

Alias Alias::unshared() const {
  Alias result = *this;
  result.storage_ = std::make_shared<Storage>(*storage_);
  return result;
}

const Value* Alias::read(Builder& b) {
  if (value_ == nullptr || writes_seen_ != storage_->writes) {
    value_ = follow(b, storage_->value, steps());
    writes_seen_ = storage_->writes;
  }
  return value_;
}

void Alias::write(Builder& b, const Value* value) {
  const Type& type = read(b)->type;
  require(value->rank() == type.rank(), "{} cannot be written into {}", value->type, type);
  for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
    b.symbols().unify(value->shape()[axis], type.shape[axis], "the extents of a write in place");
  }
  value = b.reshape(b.cast(value, type.dtype), type.shape);
  const Steps way = steps();
  storage_->value = write_back(b, storage_->value, way, value);
  writes_seen_ = ++storage_->writes;
  value_ = std::ranges::any_of(way, may_repeat_elements) ? nullptr : value;
}

const Value* strided_view(Builder& b, const Value* memory, const Shape& shape, const Shape& strides,
                          const Size& offset) {
  require(shape.size() == strides.size(), "{} cannot be the strides of {}", strides, shape);
  const Size count = product(shape);
  if (count == 0) return b.reshape(b.slice(memory, 0, 0, 0), shape);
  if (const std::optional<Axes> order = dense_order(shape, strides)) {
    Shape stored;
    for (const std::int64_t axis : *order) stored.push_back(shape[axis]);
    const Value* dense = b.reshape(b.slice(memory, 0, offset, count), stored);
    return b.transpose(dense, inverse_order(*order));
  }
  const auto at_most = [&](const Size& left, const Size& right) {
    b.symbols().require({left, Requirement::Relation::AtMost, right, "the bounds of a storage"});
  };
  Size last = offset;
  const Value* positions = b.size(offset);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    at_most(0, strides[axis]);
    last = last + (shape[axis] - 1) * strides[axis];
    const Value* along = b.mul(b.iota(shape[axis]), b.size(strides[axis]));
    positions = b.add(positions, b.along_axis(along, axis, std::ssize(shape)));
  }
  at_most(0, offset);
  at_most(last + 1, memory->shape().at(0));
  return b.call(ops::Gather{0}, {memory, positions});
}

}  // namespace offramp::torch
