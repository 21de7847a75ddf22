#include <span>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/indexing.h"
#include "tensor/dtype.h"

namespace offramp::cuda::routines {
namespace {

ops::ScatterKind kind_of(const Node& node) {
  const auto* elements = node.op.as<ops::ScatterElements>();
  return elements != nullptr ? elements->kind : node.op.as<ops::ScatterNd>()->kind;
}

std::int64_t indexed_axes(const Node& node) {
  const Value* indices = node.input(1);
  return node.op.as<ops::ScatterNd>() ? indices->shape().back().constant() : indices->rank();
}

KernelText scatter_text(const Node& node) {
  const DType dtype = node.input(0)->dtype();
  const auto* elements = node.op.as<ops::ScatterElements>();
  const std::string_view number =
      to_text(dtype == DType::Bool ? CType::UInt32 : number_type(dtype));
  return KernelText()
      .element(dtype)
      .type("Index", number_type(node.input(1)->dtype()))
      .type("Cell", kind_of(node) == ops::ScatterKind::Replace ? "Element::Bits" : number)
      .type("Word", bit_width(dtype) == 64 ? CType::UInt64 : CType::UInt32)
      .constant("kKind", static_cast<int>(kind_of(node)))
      .constant("kAxes", indexed_axes(node))
      .constant("kAxis", elements != nullptr ? elements->axis : 0)
      .file("scatter.cuh");
}

void apply_updates(Call& call, const Node& node, const KernelSet& kernels, void* cells) {
  const Dims shape = call.tensor(node.input(0)).shape();
  const Tensor indices = call.tensor(node.input(1));
  const Tensor updates = call.tensor(node.input(2));
  const std::int64_t count = updates.element_count();
  const auto size_after = [&](std::size_t axes) {
    return element_count(std::span(shape).subspan(axes));
  };
  if (const auto* op = node.op.as<ops::ScatterElements>()) {
    Dims strides;
    while (strides.size() < shape.size()) strides.push_back(size_after(strides.size() + 1));
    kernels.launch(call, "scatter_elements", grid_for_each(count), cells, indices.data(),
                   updates.data(), count, per_axis(indices.shape()), per_axis(strides),
                   shape[op->axis]);
  } else {
    kernels.launch(call, "scatter_slices", grid_for_each(count), cells, indices.data(),
                   updates.data(), count, per_axis(shape), size_after(indexed_axes(node)));
  }
}

/// Narrow elements are combined in 32 bits, which have atomics, and are rounded only once.
Method scatter_widened(const Node& node, const KernelSet& updates, const Target& target) {
  const KernelSet casts(scatter_text(node), {"widen_elements", "narrow_elements"}, target);
  return {joined({updates.all(), casts.all()}), [&node, updates, casts](Call& call) {
            const Tensor x = call.tensor(node.input(0));
            const std::int64_t count = x.element_count();
            void* cells = call.workspace(count * sizeof(std::uint32_t));
            casts.launch(call, "widen_elements", grid_for_each(count), x.data(), cells, count);
            apply_updates(call, node, updates, cells);
            casts.launch(call, "narrow_elements", grid_for_each(count), cells,
                         call.address(node.output()), count);
          }};
}

}  // namespace

Method scatter(const Node& node, const Target& target) {
  const KernelSet updates(scatter_text(node),
                          {node.op.as<ops::ScatterNd>() ? "scatter_slices" : "scatter_elements"},
                          target);
  if (kind_of(node) != ops::ScatterKind::Replace && bit_width(node.input(0)->dtype()) < 32) {
    return scatter_widened(node, updates, target);
  }
  const Copier copier(target);
  return {joined({updates.all(), copier.kernels()}), [&node, updates, copier](Call& call) {
            void* out = call.address(node.output());
            copier.run(call, call.tensor(node.input(0)), out);
            apply_updates(call, node, updates, out);
          }};
}

}  // namespace offramp::cuda::routines
