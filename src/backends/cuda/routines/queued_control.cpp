// If, Loop and While whose sizes the host knows. They are queued whole, with no wait: a condition
// is left to a conditional node of a CUDA graph.

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "backends/cuda/run/body_site.h"
#include "ops/control.h"
#include "support/interrupt.h"
#include "support/replacing.h"
#include "tensor/dtype.h"

namespace offramp::cuda::routines {
namespace {

// A graph runs a row of kernels sooner than a conditional node does, but is slower to make.
constexpr std::int64_t kMostUnrolledSteps = 2048;

constexpr std::size_t kProgressBytes = 16;

/// As in "control.cuh".
struct Move {
  const void* from = nullptr;
  void* to = nullptr;
  std::int64_t bytes = 0;
  std::int64_t stride = 0;
};
using Moves = std::array<Move, 4>;

class QueuedFlow {
 public:
  QueuedFlow(const Node& node, const KernelSet& kernels, Call& call)
      : node_(node), kernels_(kernels), call_(call), site_(call.site()) {}

  void run() {
    const auto* loop = node_.op.as<ops::Loop>();
    const bool needs_graph = loop == nullptr && !site_.is_captured && !site_.is_dry;
    if (!needs_graph) return enqueue();
    {
      // A capture cannot allocate.
      const Replacing dry(site_.is_dry, true);
      enqueue();
    }
    const std::unique_ptr<KernelGraph> graph = site_.launcher.create_graph();
    graph->capture([&](Stream capturing) {
      const Replacing on_stream(site_.stream, capturing);
      const Replacing captured(site_.is_captured, true);
      enqueue();
    });
    graph->instantiate();
    graph->run(site_.stream);
  }

 private:
  void enqueue() {
    // Its launches are never patched, since it touches none of the caller's tensors.
    const Replacing undiverted(site_.divert, {});
    if (const auto* op = node_.op.as<ops::Loop>())
      return repeat(op->states, op->count.evaluate(site_.sizes));
    if (const auto* op = node_.op.as<ops::While>()) return repeat(op->states, std::nullopt);
    const std::vector<void*> operands = addresses(node_.inputs);
    for (const std::size_t index : {0, 1}) {
      BodySite body(site_, *call_.command().bodies[index], {operands.begin() + 1, operands.end()},
                    addresses(node_.outputs), 0);
      const auto decide = [&](std::uint64_t condition) {
        kernels_.launch(call_, "decide", Grid(), condition, operands[0], index == 0, nullptr, 0);
      };
      conditionally(decide, /*repeats=*/false, [&] { body.run(); });
    }
  }

  /// The states are kept in the node's results. With no count, the first is the condition.
  void repeat(std::size_t states, std::optional<std::int64_t> count) {
    const Schedule& schedule = *call_.command().bodies[0];
    std::vector<void*> arguments = addresses(node_.inputs);
    const std::vector<void*> results = addresses(node_.outputs);
    void* progress = site_.workspace(kProgressBytes, 0);
    std::vector<Move> first;
    std::vector<Move> each;
    std::vector<void*> given;
    for (const Type& type : schedule.outputs) {
      const std::size_t index = given.size();
      const auto bytes =
          static_cast<std::int64_t>(byte_count(type.dtype, evaluate(type.shape, site_.sizes)));
      given.push_back(site_.workspace(bytes, 1 + index));
      each.push_back({given.back(), results[index], bytes, index < states ? 0 : bytes});
      if (index < states)
        first.push_back({std::exchange(arguments[index], results[index]), results[index], bytes});
    }
    arguments.insert(arguments.begin(), progress);
    BodySite body(site_, schedule, arguments, given, 1 + given.size());

    kernels_.launch(call_, "start_loop", Grid(), progress);
    move(first, progress, /*ends_iteration=*/false);
    const auto iterate = [&] {
      body.run();
      move(each, progress, /*ends_iteration=*/true);
    };
    const bool is_unrolled =
        count && (!site_.is_captured || *count * std::ssize(schedule.steps) <= kMostUnrolledSteps);
    if (is_unrolled) {
      for (std::int64_t done = 0;
           done < (site_.is_dry ? std::min<std::int64_t>(*count, 1) : *count); ++done) {
        check_interrupt();
        iterate();
      }
      return;
    }
    const auto decide = [&](std::uint64_t condition) {
      kernels_.launch(call_, "decide", Grid(), condition, count ? nullptr : results[0], true,
                      progress, count.value_or(0));
    };
    conditionally(decide, /*repeats=*/true, iterate);
  }

  void conditionally(const std::function<void(std::uint64_t)>& decide, bool repeats,
                     const std::function<void()>& body) {
    if (site_.is_dry) return body();
    const std::uint64_t condition = site_.launcher.create_condition(site_.stream);
    decide(condition);
    site_.launcher.capture_conditional(site_.stream, condition, repeats, [&](Stream nested) {
      const Replacing on_stream(site_.stream, nested);
      body();
      if (repeats) decide(condition);
    });
  }

  void move(std::span<const Move> moves, void* progress, bool ends_iteration) {
    constexpr std::int64_t kBytesAtOnce = 16;
    while (!moves.empty()) {
      Moves some;
      const std::span taken = moves.first(std::min(moves.size(), some.size()));
      std::ranges::copy(taken, some.begin());
      moves = moves.subspan(taken.size());
      const std::int64_t bytes =
          std::max<std::int64_t>(std::ranges::max(some, {}, &Move::bytes).bytes, 1);
      kernels_.launch(call_, "move_results", grid_for_each(divided_up(bytes, kBytesAtOnce)), some,
                      progress, ends_iteration && moves.empty());
    }
  }

  std::vector<void*> addresses(const Values& values) {
    std::vector<void*> all;
    for (const Value* value : values) all.push_back(call_.address(value));
    return all;
  }

  const Node& node_;
  const KernelSet& kernels_;
  Call& call_;
  Site& site_;
};

}  // namespace

Method queued_control_flow(const Node& node, const Target& target) {
  const KernelText text = KernelText().file("copy.cuh").file("control.cuh");
  const KernelSet kernels = node.op.as<ops::If>()
                                ? KernelSet(text, {"decide"}, target)
                                : KernelSet(text, {"start_loop", "move_results", "decide"}, target);
  return {kernels.all(), [&node, kernels](Call& call) { QueuedFlow(node, kernels, call).run(); }};
}

}  // namespace offramp::cuda::routines
