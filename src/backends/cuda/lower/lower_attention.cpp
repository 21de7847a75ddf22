#include <algorithm>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/codegen/index.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/lowering.h"

namespace offramp::cuda {
namespace {

bool is_read_in_chunks(const StridedView& view) {
  const auto is_aligned = [](const Size& size) { return exact_quotient(size, kChunk).has_value(); };
  return view.strides.back() == 1 && is_aligned(view.start) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned);
}

/// Where a kernel can read a value of the old graph.
StridedView view_of(Lowering& to, const Value* old) {
  const Value* operand = to.plain(old);
  const StridedView view = strided_view(operand, to.builder().symbols());
  return is_read_in_chunks(view) ? view : dense_view(operand);
}

void add_view(FusedAttention& op, Values& operands, const StridedView& view) {
  operands.push_back(view.base);
  op.starts.push_back(view.start);
  op.strides.insert(op.strides.end(), view.strides.begin(), view.strides.end());
}

const Value* wide_sinks(Lowering& to, const Value* old) {
  return to.builder().cast(to.plain(old), DType::Float32);
}

}  // namespace

Laid lower_attention(Lowering& to, const Node& node, const ops::Attention& op) {
  const Axes order = {0, 2, 1, 3};
  const Shape& keys = node.input(1)->shape();
  FusedAttention fused = {{permuted(node.output()->shape(), order)},
                          keys[1],
                          keys[2],
                          {},
                          {},
                          op.scale,
                          op.softcap,
                          op.offset,
                          op.look_back,
                          op.look_ahead,
                          op.hiding,
                          op.hidden_score,
                          op.guard,
                          skipping_limit(node).value(),
                          op.has_ranges,
                          op.has_sinks,
                          /*is_paged=*/false,
                          keys[0]};
  Values operands;
  for (const Value* input : std::span(node.inputs).first(3)) {
    add_view(fused, operands, view_of(to, input));
  }
  if (op.has_ranges) operands.push_back(to.plain(node.input(ops::Attention::kRanges)));
  if (op.has_sinks) operands.push_back(wide_sinks(to, node.input(op.sinks_index())));
  for (const Value* mask : std::span(node.inputs).subspan(op.first_mask())) {
    operands.push_back(to.plain(mask));
  }
  return {to.add(fused, operands), order};
}

Laid lower_attention(Lowering& to, const Node& node, const ops::PagedAttention& op) {
  using Paged = ops::PagedAttention;
  const auto as_one_batch = [&](const Value* x) {
    Shape shape = x->shape();
    shape.insert(shape.begin(), 1);
    return to.reshape(x, shape);
  };
  const Shape& shape = node.output()->shape();
  const Shape& table = node.input(Paged::kPageTable)->shape();
  const Value* cache = to.plain(node.input(Paged::kCache));
  FusedAttention fused;
  fused.shape = {1, shape[0], shape[1], shape[2]};
  fused.key_heads = cache->shape()[2];
  fused.keys = table[1] * Paged::kPageKeys;
  fused.scale = op.scale;
  fused.softcap = op.softcap;
  fused.hidden_score = ops::Attention().hidden_score;
  fused.has_ranges = fused.is_paged = true;
  fused.has_sinks = op.has_sinks;
  fused.sequences = table[0];

  Values operands;
  const auto [query, start, strides] = view_of(to, node.input(Paged::kQuery));
  add_view(fused, operands, {query, start, {0, strides[1], strides[0], 1}});
  const Size head = shape[2] * Paged::kPageKeys;
  const Size part = head * fused.key_heads;
  for (const Size& first : {Size(0), part}) {
    add_view(fused, operands, {cache, first, {part * 2, head, shape[2], 1}});
  }
  operands.push_back(as_one_batch(to.plain(node.input(Paged::kRanges))));
  if (op.has_sinks) operands.push_back(wide_sinks(to, node.input(Paged::kSinks)));
  operands.push_back(to.plain(node.input(Paged::kPageTable)));
  operands.push_back(to.plain(node.input(Paged::kStarts)));
  for (const Value* mask : std::span(node.inputs).subspan(op.first_mask())) {
    operands.push_back(as_one_batch(to.in_order(mask, {1, 0, 2})));
  }
  return {to.reshape(to.add(fused, operands), shape), {0, 1, 2}};
}

}  // namespace offramp::cuda
