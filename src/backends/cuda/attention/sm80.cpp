#include "backends/cuda/attention/sm80.h"

#include <algorithm>

#include "backends/cuda/attention/scores.h"
#include "backends/cuda/loops/loops.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

Size turns(const FusedAttention& op, const Blocking& blocking) {
  return ceil_div(op.keys, blocking.stage_keys());
}

Size blocks(const FusedAttention& op, const Blocking& blocking) {
  return op.shape[0] * op.shape[2] * query_tiles(op, blocking.queries());
}

unsigned shared_bytes(const FusedAttention& op, const Blocking& blocking) {
  const Size all = turns(op, blocking);
  const std::int64_t filled = all.is_constant() ? all.constant() : blocking.stages;
  return blocking.shared_bytes(
      static_cast<int>(std::clamp<std::int64_t>(filled, 1, blocking.stages)));
}

std::string multiply_add(DType dtype) {
  return fmt::format(
      R"(INLINE void multiply_add(float (&c)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {{
  asm("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}},"
      " {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}}
)",
      dtype == DType::Float16 ? "f16" : "bf16");
}

/// `function` is one of the two in "attention_sm80.cuh".
Commands generate(const Group& group, const Workshop& workshop, const Blocking& blocking,
                  const char* function) {
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<FusedAttention>();
  Emitter out(group, workshop, kChunk);
  out.code().perform(call(CType::Other, function, attention_arguments(out)));
  const std::string before = mma_definitions(node, blocking) + "#include \"attention_sm80.cuh\"";
  const bool is_crowded = blocking.parts == 1 && blocking.stages == 2 && blocking.depth <= 64;
  Launch launch = out.finish({.kind = "attention",
                              .body = out.prefetches() + out.code().body(),
                              .threads = static_cast<unsigned>(blocking.threads()),
                              .before = before,
                              .shared_bytes = shared_bytes(op, blocking),
                              .resident_blocks = is_crowded ? 16 / blocking.warps : 1});
  return one_launch(std::move(launch), blocks(op, blocking));
}

Cost cost_of(const FusedAttention& op, const Blocking& blocking, const Target& target) {
  // In nanoseconds, for one turn at a depth of 64.
  const std::int64_t busy = std::int64_t{170} * blocking.warps * blocking.parts;
  const std::int64_t latency = 500 + 600 / blocking.stages;
  const Size waves = ceil_div(blocks(op, blocking), target.multiprocessors);
  // More stages shorten one block's wait, and leave room for fewer blocks.
  const Size is_crowded = blocking.stages * blocking.parts > 2 ? min(max(waves - 2, 0), 1) : 0;
  const Size turn = max(waves * (busy + is_crowded * (busy * 3 / 10)), latency);
  return {{{1.5}, {1e-3 / 64 * blocking.keys / 64, {turns(op, blocking), op.shape[3], turn}}}};
}

}  // namespace

Blocking mma_blocking(const Node& anchor, int warps, int stages, int parts) {
  const auto depth = static_cast<int>(anchor.output()->shape()[3].constant());
  // The sums of a deep head leave few registers for scores, and its rows little shared memory.
  return {
      depth, warps, stages, parts, depth > 128 ? 32 : 64, bit_width(anchor.input(1)->dtype()) / 8};
}

std::string mma_definitions(const Node& anchor, const Blocking& blocking) {
  return fmt::format(
      "#include \"attention_layout.h\"\nconstexpr offramp::cuda::Blocking kBlocking = {};\n{}{}",
      braced({blocking.depth, blocking.warps, blocking.stages, blocking.parts, blocking.keys,
              blocking.stored_bytes}),
      score_definitions(anchor), multiply_add(anchor.output()->dtype()));
}

Offers mma_attention_offers(const Group& group, const Workshop& workshop) {
  // Warps, stages and parts.
  constexpr auto kChoices = std::to_array<std::array<int, 3>>({{4, 2, 1},
                                                               {8, 2, 1},
                                                               {2, 3, 1},
                                                               {2, 2, 1},
                                                               {4, 3, 1},
                                                               {1, 2, 2},
                                                               {2, 2, 2},
                                                               {4, 2, 2},
                                                               {1, 2, 4},
                                                               {2, 2, 4}});
  const auto& op = *group.anchor->op.as<FusedAttention>();
  Offers offers;
  for (const auto& [warps, stages, parts] : kChoices) {
    const Blocking blocking = mma_blocking(*group.anchor, warps, stages, parts);
    // Short sequences have a kernel of their own, and deep heads no room to merge in.
    if (parts > 1 && (op.is_paged || blocking.depth > 128)) continue;
    // The smallest is for heads so deep that no other fits.
    if (warps == 2 && stages == 2 && parts == 1 && !offers.empty()) continue;
    if (shared_bytes(op, blocking) > workshop.target.arch().shared_bytes) continue;
    offers.push_back(
        {{fmt::format("{}x{} warps in {} stages", warps, parts, stages),
          cost_of(op, blocking, workshop.target)},
         [&group, &workshop, blocking] { return generate(group, workshop, blocking, "attend"); }});
  }
  return offers;
}

Commands amend_attention(const Group& group, const Workshop& workshop) {
  const bool is_deep = group.anchor->output()->shape()[3].constant() > 128;
  return generate(group, workshop, mma_blocking(*group.anchor, is_deep ? 2 : 4, 2, 1), "amend");
}

}  // namespace offramp::cuda
