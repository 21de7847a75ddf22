#include "backends/tensorrt/fences.h"

#include <algorithm>
#include <unordered_map>

#include "backends/tensorrt/helpers.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/sampling.h"
#include "ops/window.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

// A reduction over one axis of up to this extent may be unrolled into a slice for each element.
constexpr std::int64_t kMaxUnrolled = 6;

/// The extents, other than 1, that the node reduces over.
Shape reduced_extents(const Node& node) {
  Axes axes;
  if (const auto* op = node.op.as<ops::Reduce>()) axes = op->axes;
  if (const auto* op = node.op.as<ops::LayerNorm>()) axes = op->axes;
  if (const auto* op = node.op.as<ops::Softmax>()) axes = {op->axis};
  Shape extents;
  for (const std::int64_t axis : axes) extents.push_back(node.input(0)->shape()[axis]);
  std::erase(extents, 1);
  return extents;
}

bool is_short_reduction(const Node& node, std::int64_t limit) {
  const Shape extents = reduced_extents(node);
  return extents.size() == 1 && extents[0].is_constant() && extents[0].constant() <= limit;
}

/// Whether the node may become a reduction kernel. Up to 4, every kind of reduction is unrolled.
bool needs_reduction_kernel(const Node& node) {
  return !reduced_extents(node).empty() && !is_short_reduction(node, 4);
}

/// Whether it is a view that can start where another does, and go on differently.
bool is_irregular_view(const Node& node) {
  if (node.op.as<ops::Gather>()) return node.input(1)->constant && node.input(1)->rank() == 0;
  if (const auto* op = node.op.as<ops::Pad>()) return op->mode != ops::PadMode::Constant;
  const auto* op = node.op.as<ops::Slice>();
  return op && std::ranges::any_of(axes_between(0, std::ssize(op->shape)), [&](std::int64_t axis) {
           return node.input(0)->shape()[axis] != 1 &&
                  (op->steps[axis] != 1 || op->shape[axis] == 1);
         });
}

/// Which nodes could share a kernel: those that are connected other than through a product.
class Neighbourhoods {
 public:
  explicit Neighbourhoods(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs) {
        if (input->constant) continue;
        readers_[input].insert(&node);
        if (!is_product(node) && !node.outputs.empty()) join(input, node.output());
      }
    }
    for (const Node& node : graph.nodes()) {
      if (needs_reduction_kernel(node)) ++reductions_[root(node.output())];
      // What a reduction or a product gives is in memory, whoever else reads its operands.
      const bool starts_afresh = is_product(node) || needs_reduction_kernel(node);
      for (const Value* input : node.inputs) {
        if (!starts_afresh && is_shared(input))
          shared_.insert(node.outputs.begin(), node.outputs.end());
        if (is_product(node) || (node.op.facts().is_elementwise && in_epilogue(input))) {
          epilogues_.insert(node.output());
        }
      }
    }
  }

  bool has_other_reduction(const Node& node) {
    return reductions_[root(node.output())] > (needs_reduction_kernel(node) ? 1 : 0);
  }

  /// Whether one kernel could read it, or what it is computed from, in two ways.
  bool is_shared(const Value* x) { return readers_[x].size() > 1 || shared_.contains(x); }

  /// Whether the kernel of a product could compute it.
  bool in_epilogue(const Value* x) const { return epilogues_.contains(x); }

 private:
  const Value* root(const Value* value) {
    while (parents_.contains(value)) value = parents_[value];
    return value;
  }

  void join(const Value* earlier, const Value* later) {
    if (root(earlier) != root(later)) parents_[root(later)] = root(earlier);
  }

  std::unordered_map<const Value*, const Value*> parents_;
  std::unordered_map<const Value*, std::unordered_set<const Node*>> readers_;
  std::unordered_map<const Value*, int> reductions_;
  std::unordered_set<const Value*> shared_;
  std::unordered_set<const Value*> epilogues_;
};

bool makes_wide_integers(const Node& node) {
  const auto* cast = node.op.as<ops::Cast>();
  return cast && is_float(node.input(0)->dtype()) && is_integer(cast->to) &&
         bit_width(cast->to) > 8;
}

/// The cast that rounds and that TensorRT would drop together with this one, or null.
const Node* cast_undone_by(const Node& node) {
  const auto keeps_whole_numbers = [](const Node& step) {
    using enum ops::UnaryKind;
    const auto* op = step.op.as<ops::Unary>();
    return step.op.facts().is_view ||
           (op != nullptr && (op->kind == Floor || op->kind == Ceil || op->kind == Round));
  };
  if (!node.op.as<ops::Cast>()) return nullptr;
  const Value* x = node.input(0);
  while (x->producer != nullptr && keeps_whole_numbers(*x->producer)) x = x->producer->input(0);
  if (!produced_by<ops::Cast>(x) || !is_float(x->dtype())) return nullptr;
  const DType source = x->producer->input(0)->dtype();
  const bool rounds =
      is_float(source) ? bit_width(source) == bit_width(x->dtype()) : bit_width(source) > 8;
  return rounds ? x->producer : nullptr;
}

bool tests_weights_for_nan(const Node& node) {
  const auto* op = node.op.as<ops::Unary>();
  return op != nullptr && op->kind == ops::UnaryKind::IsNan &&
         produced_by<ops::Softmax>(node.input(0)) && bit_width(node.input(0)->dtype()) == 16;
}

/// Whether TensorRT confuses two nodes that read the same tensor.
bool are_confused(const Node& earlier, const Node& later) {
  const auto* one = earlier.op.as<ops::Pool>();
  const auto* other = later.op.as<ops::Pool>();
  // It takes two averages for one if they differ only in counting the padding.
  if (one && other) return one->count_padding != other->count_padding;
  // It runs two resizes in one kernel, which is too small for one if their sizes vary.
  return earlier.op.as<ops::Resize>() && later.op.as<ops::Resize>() &&
         earlier.output()->shape() != later.output()->shape() &&
         !(is_static(earlier.output()->shape()) && is_static(later.output()->shape()));
}

bool is_short_product(const Node& node) {
  if (!node.op.as<ops::MatMul>() && !node.op.as<ops::Linear>()) return false;
  const Size& depth = node.input(0)->shape().back();
  return depth.is_constant() && depth.constant() <= kMaxUnrolled;
}

}  // namespace

Fences find_fences(const Graph& graph, bool is_body) {
  Neighbourhoods around(graph);
  Fences fences;
  std::unordered_map<const Value*, std::vector<const Node*>> earlier_readers;
  for (const Node& node : graph.nodes()) {
    if (node.inputs.empty()) continue;
    // A reduction kernel takes two views of a tensor for one if they start at the same place.
    const bool makes_such_views = is_short_reduction(node, kMaxUnrolled) ||
                                  (is_irregular_view(node) && around.is_shared(node.input(0)));
    if (makes_such_views && around.has_other_reduction(node)) fences.after.insert(&node);

    // The kernel of a product does the integer arithmetic that follows it in floats.
    if (makes_wide_integers(node) && around.in_epilogue(node.input(0))) fences.after.insert(&node);

    if (const Node* cast = cast_undone_by(node)) fences.after.insert(cast);

    // Its attention would take this guard for one of blind queries alone.
    if (tests_weights_for_nan(node)) fences.after.insert(node.input(0)->producer);

    // A product that is unrolled into the update of a loop's state misses some of its rows.
    if (is_body && is_short_product(node)) fences.before.insert(&node);

    std::vector<const Node*>& siblings = earlier_readers[node.input(0)];
    const auto is_confused = [&](const Node* sibling) { return are_confused(*sibling, node); };
    if (std::ranges::any_of(siblings, is_confused)) fences.before.insert(&node);
    siblings.push_back(&node);
  }
  return fences;
}

bool may_specialize(const Graph& region) {
  if (region.free_symbols().empty()) return true;
  std::map<std::int64_t, Shape> windows_by_groups;
  std::vector<const Graph*> pending = {&region};
  while (!pending.empty()) {
    const Graph& graph = *pending.back();
    pending.pop_back();
    for (const Node& node : graph.nodes()) {
      for (const auto& body : node.bodies) pending.push_back(body.get());
      const auto* op = node.op.as<ops::Convolution>();
      if (op == nullptr || op->groups == 1) continue;
      const Shape& filters = node.input(1)->shape();
      const Shape window(filters.begin() + 2, filters.end());
      if (windows_by_groups.try_emplace(op->groups, window).first->second != window) return false;
    }
  }
  return true;
}

// The tensor, as one row, is scattered over itself.
NetTensor fence(Net& net, const NetTensor& x) {
  const Size count = product(x.shape());
  if (count == 0) return x;
  const DType carried = bit_width(x.dtype()) > 8 ? x.dtype() : DType::Int32;
  const NetTensor row = reshape(net, cast(net, x, carried), {1, count});
  const NetTensor first = net.constant(make_tensor<std::int64_t>(DType::Int32, {1, 1}, {0}));
  const NetTensor copy =
      net.add(layers::Scatter{layers::ScatterMode::Nd}, {row, first, row}, row.type);
  return cast(net, reshape(net, copy, x.shape()), x.dtype());
}

}  // namespace offramp::tensorrt
