#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

using ops::ReduceKind;

Axes reduced_axes(Site& node) {
  const std::int64_t rank = node.input(0)->rank();
  const bool empty_means_none = node.flag("noop_with_empty_axes");
  const Value* given = node.input_or_attribute(1, "axes");
  if (given != nullptr && product(given->shape()) != 0) {
    return to_axes(constant_integers(given, "the axes"), rank);
  }
  return axes_between(0, empty_means_none ? 0 : rank);
}

auto reduce(ReduceKind kind) {
  return [kind](Builder& b, Site& node) {
    const Axes axes = reduced_axes(node);
    const Value* result = b.reduce(kind, node.input(0), axes);
    return node.flag("keepdims", true) ? result : b.squeeze(result, axes);
  };
}

auto global_pool(ReduceKind kind) {
  return [kind](Builder& b, Site& node) {
    return b.reduce(kind, node.input(0), axes_between(2, node.input(0)->rank()));
  };
}

}  // namespace

void add_reduction(Importers& table) {
  table.add("GlobalAveragePool", global_pool(ReduceKind::Mean));
  table.add("GlobalMaxPool", global_pool(ReduceKind::Max));
  table.add("ReduceMax", reduce(ReduceKind::Max));
  table.add("ReduceMean", reduce(ReduceKind::Mean));
  table.add("ReduceMin", reduce(ReduceKind::Min));
  table.add("ReduceProd", reduce(ReduceKind::Product));
  table.add("ReduceSum", reduce(ReduceKind::Sum));
}

}  // namespace offramp::onnx
