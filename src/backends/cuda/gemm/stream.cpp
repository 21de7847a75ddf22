#include "backends/cuda/gemm/stream.h"

#include <algorithm>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/fuse/preludes.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/gemm/stream_layouts.h"
#include "backends/cuda/gemm/wgmma.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"
#include "tensor/elements.h"

namespace offramp::cuda {
namespace {

StreamExtents extents_of(const Node& node) {
  return {rows_of(node.output()), node.output()->shape().back().constant()};
}

bool suits(const Node& node, const Target& target) {
  return node.op.as<Product>() && is_streamable(node.input(0), node.input(1), target);
}

/// The kernel's `left`.
std::string rows_function(Emitter& out, const StreamLayout& layout) {
  const Group& group = out.group();
  if (layout.keeps_left) {
    return fmt::format("[&] {{\n{}  }}", rows_as_prologue(out, group.parts[0], layout.threads(),
                                                          layout.rows, "keep_left"));
  }
  return fmt::format("[&](Index row) {{ return {} + row * kDepth; }}",
                     out.pointer(group.anchor->input(0)));
}

/// The kernel's `Code`.
std::string code_type(const Value* weights, const Value* codes) {
  const auto* op = produced_by<Unpack>(home_of(weights));
  if (op == nullptr || op->levels.empty() || codes == home_of(weights)) {
    return std::string(element_type(codes->dtype()));
  }
  const Tensor levels = make_tensor(weights->dtype(), {std::ssize(op->levels)}, op->levels);
  return fmt::format("Levels<{}>",
                     fmt::join(std::span(levels.data<std::uint16_t>(), op->levels.size()), ", "));
}

Commands generate(const Group& group, const Workshop& workshop, const StreamLayout& layout) {
  const StreamedWeights weights(group);
  const StreamExtents extents = extents_of(*group.anchor);
  Emitter out(group, workshop, kChunk);
  const std::string left = rows_function(out, layout);
  const std::string finish = epilogue(out, extents.rows, extents.columns, {.rows = 1});
  // The main loop fetches constant weights in its own time, so `out` learns of them too late for
  // this.
  const bool fetches_early = workshop.constants.contains(weights.codes());
  if (!fetches_early) out.pointer(weights.codes());
  const std::string prefetches = out.prefetches();
  const Expr addresses = weights.addresses(out);
  Launch launch = out.finish(
      {.kind = "streamed_product",
       .body = fmt::format("{}  stream_product({}, even_share({}, {}), {}, {});\n", prefetches,
                           addresses, out.code().expr(extents.rows), extents.columns, left, finish),
       .threads = static_cast<unsigned>(layout.threads()),
       .before = weights.definitions(layout, fetches_early),
       .shared_bytes = static_cast<unsigned>(shared_bytes_for(layout, extents, workshop.target)),
       .resident_blocks = residents_of(layout)});
  spread(launch, layout, extents);
  return {std::move(launch)};
}

}  // namespace

StreamedWeights::StreamedWeights(const Group& group)
    : weights_(group.anchor->input(1)), operands_{home_of(weights_)} {
  const Node* producer = operands_[0]->producer;
  if (produced_by<Unpack>(operands_[0]) && std::ranges::count(group.nodes, producer) > 0) {
    operands_.clear();
    std::ranges::transform(producer->inputs, std::back_inserter(operands_), home_of);
  }
}

StreamLayout StreamedWeights::format() const {
  StreamLayout layout = {.depth = static_cast<int>(weights_->shape().back().constant()),
                         .bits = bit_width(codes()->dtype()),
                         .has_zero_points = operands_.size() == 3};
  if (operands_.size() > 1) {
    constexpr int kBeyondAnyStage = 1 << 30;
    const std::int64_t block = produced_by<Unpack>(home_of(weights_))->block_size;
    layout.block = block == layout.depth ? kBeyondAnyStage : static_cast<int>(block);
  }
  return layout;
}

Expr StreamedWeights::addresses(Emitter& out) const {
  Exprs pointers;
  for (const Value* operand : operands_) pointers.push_back(out.pointer(operand));
  return braced(pointers);
}

std::string StreamedWeights::definitions(const StreamLayout& layout, bool fetches_early) const {
  const auto& [rows, across, deep, tiles, steps, split, uses_wgmma, keeps_left, stages, depth, bits,
               block, has_zero_points] = layout;
  const DType dtype = weights_->dtype();
  return fmt::format(
      "#include \"levels.cuh\"\n#include \"stream_layout.h\"\n"
      "constexpr offramp::cuda::StreamLayout kLayout = {};\n"
      "using Element = {};\nusing Code = {};\nconstexpr bool kFetchesEarly = {};\n{}"
      "#include \"product_stream.cuh\"",
      braced({rows, across, deep, tiles, steps, split, uses_wgmma, keeps_left, stages, depth, bits,
              block, has_zero_points}),
      element_type(dtype), code_type(weights_, codes()), fetches_early,
      uses_wgmma ? define("multiply_add", {dtype, rows, /*left_in_registers=*/true}) : "");
}

void yield_few_rows(Offer& offer, std::int64_t rows, const Group& group, const Workshop& workshop) {
  constexpr double kPenalty = 4;
  const Target& target = workshop.target;
  if (!target.arch().has_wgmma || !suits(*group.anchor, target)) return;
  const StreamExtents extents = extents_of(*group.anchor);
  if (extents.columns < kChunk * target.multiprocessors) return;
  const Size are_few = min(max(Size(rows + 1) - extents.rows, 0), 1);
  for (Cost::Term term : std::vector(offer.variant.cost.terms)) {
    term.microseconds *= kPenalty;
    term.count.push_back(are_few);
    offer.variant.cost.terms.push_back(term);
  }
}

Offers stream_offers(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  if (!suits(node, workshop.target)) return {};
  StreamLayout format = StreamedWeights(group).format();
  format.keeps_left = has_prologue(group);
  const StreamExtents extents = extents_of(node);
  Offers offers;
  for (const StreamLayout& layout :
       stream_layouts(format, extents, workshop.symbols, workshop.target)) {
    offers.push_back({variant_of(layout, extents, workshop.target),
                      [=, &group, &workshop] { return generate(group, workshop, layout); }});
    if (layout.rows > kMostKeptRows) yield_few_rows(offers.back(), kMostKeptRows, group, workshop);
  }
  return offers;
}

}  // namespace offramp::cuda
