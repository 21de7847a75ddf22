#include "backends/cuda/lower/lower.h"

#include <algorithm>
#include <set>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/lowering.h"
#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

/// The order of the first operand of the result's size that has left row-major order.
Axes leading_order(Lowering& to, const Node& node) {
  for (const Value* input : node.inputs) {
    const bool leads = !node.op.facts().is_elementwise || input->shape() == node.output()->shape();
    const Axes& order = to.laid(input).order;
    if (leads && !std::ranges::is_sorted(order)) return order;
  }
  return axes_between(0, node.output()->rank());
}

/// The same operator for operands whose axes are in `order`, if it works in any.
std::optional<Op> reordered(const Op& op, const Axes& order) {
  if (op.facts().is_elementwise) return op;
  if (const auto* reduce = op.as<ops::Reduce>()) {
    Axes axes = permuted(inverse_order(order), reduce->axes);
    std::ranges::sort(axes);
    return make_op(ops::Reduce{reduce->kind, axes});
  }
  if (const auto* concat = op.as<ops::Concat>()) {
    return make_op(ops::Concat{inverse_order(order)[concat->axis]});
  }
  if (const auto* slice = op.as<ops::Slice>()) {
    return make_op(ops::Slice{permuted(slice->starts, order), permuted(slice->shape, order),
                              permuted(slice->steps, order)});
  }
  if (const auto* pad = op.as<ops::Pad>()) {
    return make_op(ops::Pad{permuted(pad->before, order), permuted(pad->after, order), pad->mode});
  }
  return std::nullopt;
}

std::optional<Laid> lower_in_any_order(Lowering& to, const Node& node) {
  if (node.outputs.size() != 1 || node.inputs.empty()) return std::nullopt;
  const Type& type = node.output()->type;
  if (node.op.as<ops::Reduce>() && type == node.input(0)->type) return to.laid(node.input(0));
  if (!reordered(node.op, axes_between(0, type.rank()))) return std::nullopt;
  const Axes order = leading_order(to, node);
  Values inputs;
  for (const Value* input : node.inputs) {
    inputs.push_back(input->rank() == 0 ? to.plain(input) : to.in_order(input, order));
  }
  const Op op = reordered(node.op, order).value_or(node.op);
  return Laid{to.add(op, inputs, {type.dtype, permuted(type.shape, order)}), order};
}

/// The order of axes in which the view is all of its base, if there is one.
std::optional<Axes> dense_order(const StridedView& view, const Shape& shape) {
  if (view.start != 0 || product(shape) != product(view.base->shape())) return std::nullopt;
  Axes order = axes_between(0, std::ssize(shape));
  Axes left = order;
  std::erase_if(left, [&](std::int64_t axis) { return shape[axis] == 1; });
  Size stride = 1;
  for (std::size_t place = shape.size(); place-- > 0;) {
    if (shape[place] == 1) continue;
    const auto next =
        std::ranges::find(left, stride, [&](std::int64_t axis) { return view.strides[axis]; });
    if (next == left.end()) return std::nullopt;
    order[place] = *next;
    stride = stride * shape[*next];
    left.erase(next);
  }
  return order;
}

/// Splitting axes, or merging those that are neighbours in memory, moves nothing.
Laid lower_reshape(Lowering& to, const Node& node) {
  const Shape& shape = node.output()->shape();
  const Value* result = to.reshape(to.plain(node.input(0)), shape);
  const StridedView view = strided_view(result, to.builder().symbols());
  if (const std::optional<Axes> order = dense_order(view, shape)) {
    return {to.reshape(view.base, permuted(shape, *order)), *order};
  }
  return {result, axes_between(0, result->rank())};
}

std::optional<Laid> lower_one(Lowering& to, const Node& node) {
  if (const auto* op = node.op.as<ops::Transpose>()) {
    const Laid& source = to.laid(node.input(0));
    return Laid{source.value, permuted(inverse_order(op->order), source.order)};
  }
  if (node.op.as<ops::Reshape>()) return lower_reshape(to, node);
  if (node.op.as<ops::MatMul>()) return lower_matmul(to, node);
  if (node.op.as<ops::RoutedLinear>()) return lower_routed_linear(to, node);
  if (const auto* op = node.op.as<ops::Gather>()) return lower_gather(to, node, *op);
  if (const auto* op = node.op.as<ops::Convolution>()) return lower_convolution(to, node, *op);
  if (const auto* op = node.op.as<ops::Pool>()) return lower_pool(to, node, *op);
  if (const auto* op = node.op.as<ops::Attention>()) return lower_attention(to, node, *op);
  if (const auto* op = node.op.as<ops::PagedAttention>()) return lower_attention(to, node, *op);
  return lower_in_any_order(to, node);
}

/// A loop or a branch that goes into a CUDA graph. Its launches cannot be patched there, so it is
/// kept from the caller's tensors, which may move.
bool is_queued_flow(const Node* node) {
  return !node->bodies.empty() && node->defined_symbols().empty();
}

/// What must be stored for `old` to outlast a write to `state`. Views are read through, so one of
/// the state itself is copied, and its later readers get the copy.
const Value* kept_from(Lowering& to, const Value* old, const Value* state) {
  const Laid laid = to.laid(old);
  const Value* base = laid.value;
  while (base->producer != nullptr && base->producer->op.facts().is_view) {
    base = base->producer->input(0);
  }
  if (base != state) return base;
  const Value* copy = to.add(Copy{{laid.value->shape()}}, {laid.value});
  to.lay(old, {copy, laid.order});
  return copy;
}

void lower_as_it_is(Lowering& to, const Node& original) {
  Node node = {original.op, {}, original.bodies, original.source};
  const std::size_t own =
      original.op.as<ops::Overwrite>() ? ops::Overwrite::kOwnOperands : original.inputs.size();
  Values earlier;
  for (const Value* input : std::span(original.inputs).subspan(own)) {
    earlier.push_back(kept_from(to, input, to.plain(original.input(0))));
  }
  for (const Value* input : std::span(original.inputs).first(own)) {
    const Value* x = to.plain(input);
    const bool is_callers = home_of(x)->producer == nullptr && !home_of(x)->constant;
    node.inputs.push_back(is_callers && is_queued_flow(&original) ? to.add(Copy{{x->shape()}}, {x})
                                                                  : x);
  }
  node.inputs.insert(node.inputs.end(), earlier.begin(), earlier.end());
  const Node& added = to.builder().graph().add_node(std::move(node), types_of(original.outputs));
  for (std::size_t index = 0; index < added.outputs.size(); ++index) {
    const Value* result = added.output(index);
    to.lay(original.output(index), {result, axes_between(0, result->rank())});
  }
}

}  // namespace

Axes channels_last(std::int64_t rank) {
  Axes order = axes_between(0, rank);
  std::ranges::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

const Laid& Lowering::laid(const Value* old) {
  Laid& known = values_[old];
  if (known.value == nullptr) {
    known = {graph_.add_constant(old->constant.value()), axes_between(0, old->rank())};
  }
  return known;
}

const Value* Lowering::in_order(const Value* old, const Axes& order) {
  const Laid& source = laid(old);
  const Axes change = permuted(inverse_order(source.order), order);
  const Value*& result = transposed_[{source.value, change}];
  if (result != nullptr) return result;
  const Type type = {old->dtype(), permuted(source.value->shape(), change)};
  Axes moved = change;
  std::erase_if(moved, [&](std::int64_t axis) { return source.value->shape()[axis] == 1; });
  return result = std::ranges::is_sorted(moved)
                      ? reshape(source.value, type.shape)
                      : add(make_op(ops::Transpose{change}), {source.value}, type);
}

const Value* Lowering::add(Op op, Values inputs, const Type& result) {
  return graph_.add_node({std::move(op), std::move(inputs), {}, builder_.source()}, {result})
      .output();
}

const Value* Lowering::reshape(const Value* x, const Shape& shape) {
  if (x->shape() == shape) return x;
  x = home_of(x);
  return x->shape() == shape ? x : add(make_op(ops::Reshape{shape}), {x}, {x->dtype(), shape});
}

Lowered lower(const Lowered& given, const Target& target) {
  const Graph& expanded = given.graph;
  Lowering to(expanded.symbols(), target);
  to.padded_tables = find_padded_tables(expanded, target);
  Graph& graph = to.builder().graph();
  for (const Value* input : expanded.inputs()) {
    to.lay(input, {graph.add_input(input->name, input->type), axes_between(0, input->rank())});
  }
  for (const Node& node : expanded.nodes()) {
    to.builder().set_source(node.source);
    if (std::optional<Laid> result = lower_one(to, node)) {
      to.lay(node.output(), *std::move(result));
    } else {
      lower_as_it_is(to, node);
    }
  }
  std::set<const Value*> taken;
  for (const auto& [name, old] : expanded.outputs()) {
    if (old->producer != nullptr) to.builder().set_source(old->producer->source);
    const Value* result = to.plain(old);
    const Node* producer = home_of(result)->producer;
    if (producer == nullptr || is_queued_flow(producer) || !taken.insert(home_of(result)).second) {
      result = to.add(Copy{{result->shape()}}, {result});
    }
    graph.add_output(name, result);
  }
  std::unordered_map<const Value*, const Value*> originals;
  for (const auto& [copy, original] : given.originals) originals[to.laid(copy).value] = original;
  return {std::move(to).finish(), std::move(originals)};
}

}  // namespace offramp::cuda
