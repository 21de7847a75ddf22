#include "backends/cuda/attention/plain.h"

#include "backends/cuda/attention/scores.h"
#include "backends/cuda/loops/loops.h"

namespace offramp::cuda {
namespace {

constexpr int kQueries = 4;
constexpr unsigned kWarps = 8;

Commands generate(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  Emitter out(group, workshop, 1);
  out.code().perform(call(CType::Other, "attend", attention_arguments(out, 1)));
  const std::string before = fmt::format(
      "#include \"attention_layout.h\"\nconstexpr int kDepth = {}, kQueries = {}, kWarps = {};\n"
      "{}#include \"attention_plain.cuh\"",
      op.shape[3], kQueries, kWarps, score_definitions(*group.anchor, /*shares_sequences=*/false));
  return one_launch(out.finish({"attention", out.code().body(), 32 * kWarps, before}),
                    op.shape[0] * op.shape[2] * query_tiles(op, kQueries));
}

}  // namespace

Offer plain_attention_offer(const Group& group, const Workshop& workshop) {
  return {{"plain"}, [&group, &workshop] { return generate(group, workshop); }};
}

}  // namespace offramp::cuda
