#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"

namespace offramp::cuda::routines {
namespace {

/// As in "tokens.cuh".
struct Problem {
  std::array<const void*, 5> operands;
  void* summaries;
  std::int64_t rows;
  std::int64_t vocabulary;
  std::int64_t segments;
};

}  // namespace

Method draw_token(const Node& node, const Target& target) {
  const KernelSet own(KernelText().element(node.input(0)->dtype()).file("tokens.cuh"),
                      {"sum_up_segments", "draw_tokens"}, target);
  const auto run = [&node, own](Call& call) {
    const Dims shape = call.tensor(node.input(0)).shape();
    const std::int64_t segments = divided_up(shape[1], kSegmentTokens);
    const std::int64_t warps = shape[0] * segments;
    Problem problem = {{}, call.workspace(warps * kSummaryBytes), shape[0], shape[1], segments};
    std::ranges::transform(node.inputs, problem.operands.begin(),
                           [&](const Value* input) { return call.address(input); });
    own.launch(call, "sum_up_segments", grid_of_blocks(divided_up(warps, kThreads / kWarp)),
               problem);
    own.launch(call, "draw_tokens", grid_of_blocks(shape[0], kDrawingThreads), problem,
               call.address(node.output(0)), call.address(node.output(1)));
  };
  return {own.all(), run};
}

}  // namespace offramp::cuda::routines
