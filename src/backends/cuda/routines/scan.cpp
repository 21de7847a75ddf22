#include "backends/cuda/routines/scan.h"

#include <bit>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/routines/methods.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kThreadsOfAMultiprocessor = 1024;
constexpr std::int64_t kSideBySide = 8;

// For each lane of a team. A segment begins by summing the totals of those before it.
constexpr std::int64_t kFewestElements = 32;
constexpr std::int64_t kMostSegments = 64;

KernelText scan_text(DType dtype, bool multiplies) {
  const CType floats = multiplies ? CType::Double : number_type(dtype);
  const CType integers = bit_width(dtype) == 64 ? CType::UInt64 : CType::UInt32;
  return KernelText()
      .element(dtype)
      .type("Total", is_float(dtype) ? floats : integers)
      .constant("kMultiplies", multiplies)
      .file("scan.cuh");
}

}  // namespace

/// `Lines` of "scan.cuh".
struct Accumulator::Division {
  Lines lines;
  std::int64_t segments;
  std::int64_t span;
  std::int64_t lanes;
  std::int64_t reverse;
  std::int64_t exclusive;
};

Accumulator::Accumulator(const Target& target, DType dtype, const ops::Cumulative& op)
    : op_(op),
      keeps_order_(op.kind == ops::ReduceKind::Product && is_float(dtype)),
      busy_threads_(target.multiprocessors * kThreadsOfAMultiprocessor),
      kernels_(scan_text(dtype, op.kind == ops::ReduceKind::Product),
               {"total_segments", "scan_segments"}, target) {}

Accumulator::Division Accumulator::divide(const Lines& lines) const {
  if (lines.count == 0 || lines.length == 0) return {};
  if (keeps_order_) return {lines, 1, lines.length, 1, op_.reverse, op_.exclusive};
  const auto rounds = static_cast<std::uint64_t>(divided_up(lines.length, kLoadsAtOnce));
  const std::int64_t lanes =
      lines.inner >= kSideBySide ? 1 : std::min<std::int64_t>(std::bit_ceil(rounds), kWarp);
  const std::int64_t wanted =
      std::min({busy_threads_ / (lines.count * lanes), lines.length / (lanes * kFewestElements),
                lanes * kMostSegments});
  const std::int64_t round = lanes * kLoadsAtOnce;
  const std::int64_t span =
      divided_up(lines.length, std::max<std::int64_t>(wanted, 1) * round) * round;
  return {lines, divided_up(lines.length, span), span, lanes, op_.reverse, op_.exclusive};
}

std::int64_t Accumulator::workspace_bytes(const Lines& lines) const {
  const std::int64_t segments = divide(lines).segments;
  return segments > 1 ? lines.count * segments * std::int64_t{sizeof(double)} : 0;
}

void Accumulator::run(Call& call, const Lines& lines, const void* x, void* out,
                      void* workspace) const {
  const Division division = divide(lines);
  const Grid grid =
      grid_of_blocks(divided_up(lines.count * division.segments * division.lanes, kThreads));
  if (division.segments > 1) kernels_.launch(call, "total_segments", grid, x, workspace, division);
  kernels_.launch(call, "scan_segments", grid, x, workspace, out, division);
}

Method cumulative(const Node& node, const Target& target) {
  const auto& op = *node.op.as<ops::Cumulative>();
  const Accumulator accumulator(target, node.input(0)->dtype(), op);
  return {accumulator.kernels(), [&node, &op, accumulator](Call& call) {
            const Tensor x = call.tensor(node.input(0));
            const Lines lines = Lines::along(x.shape(), op.axis);
            void* workspace = call.workspace(accumulator.workspace_bytes(lines));
            accumulator.run(call, lines, x.data(), call.address(node.output()), workspace);
          }};
}

}  // namespace offramp::cuda::routines
