// Determinants and Fourier transforms.

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/signal.h"
#include "tensor/dtype.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kBlocksOfAMultiprocessor = 16;
constexpr std::int64_t kLargestCheapRadix = 16;
constexpr std::int64_t kComplexBytes = 2 * sizeof(double);

/// As in "fourier.cuh".
struct Signals {
  std::int64_t count;
  std::int64_t samples;
  std::int64_t parts;
  std::int64_t length;
  std::int64_t bins;
};

/// A pass costs as many products for each result as its radix, and one trip through memory.
std::int64_t next_radix(std::int64_t rest) {
  for (std::int64_t radix = kLargestCheapRadix; radix > 1; --radix) {
    if (rest % radix == 0) return radix;
  }
  for (std::int64_t radix = kLargestCheapRadix + 1; radix * radix <= rest; ++radix) {
    if (rest % radix == 0) return radix;
  }
  return rest;
}

}  // namespace

Method determinant(const Node& node, const Target& target) {
  const KernelSet own(KernelText().element(node.input(0)->dtype()).file("determinant.cuh"),
                      {"eliminate"}, target);
  const std::int64_t most_blocks = std::max(target.multiprocessors, 1) * kBlocksOfAMultiprocessor;
  const auto run = [&node, own, most_blocks](Call& call) {
    const Tensor x = call.tensor(node.input(0));
    const Tensor out = call.tensor(node.output());
    const std::int64_t order = x.shape().back();
    const std::int64_t blocks = std::min(out.element_count(), most_blocks);
    const std::int64_t warps = std::clamp<std::int64_t>(order / 4, 1, kThreads / kWarp);
    void* drafts = call.workspace(blocks * order * order * sizeof(double));
    own.launch(call, "eliminate", grid_of_blocks(blocks, warps * kWarp), x.data(), drafts,
               out.data(), out.element_count(), order);
  };
  return {own.all(), run};
}

Method fourier_transform(const Node& node, const Target& target) {
  const KernelSet own(KernelText().element(node.input(0)->dtype()).file("fourier.cuh"),
                      {"find_roots", "join_transforms"}, target);
  const auto run = [&node, own](Call& call) {
    const auto& op = *node.op.as<ops::Dft>();
    const Tensor x = call.tensor(node.input(0));
    const Dims& shape = x.shape();
    const std::int64_t length = op.length.evaluate(call.sizes());
    const Signals signals = {element_count(std::span(shape).first(shape.size() - 2)),
                             shape.end()[-2], shape.back(), length, op.bins.evaluate(call.sizes())};
    const std::int64_t bytes = length * kComplexBytes;
    auto [roots, from, to] = workspaces(call, bytes, signals.count * bytes, signals.count * bytes);
    own.launch(call, "find_roots", grid_for_each(length), roots, length, op.inverse);
    std::int64_t done = 1;
    do {
      const std::int64_t radix = next_radix(length / done);
      own.launch(call, "join_transforms", grid_for_each(signals.count * length), x.data(), from,
                 roots, to, call.address(node.output()), signals, done, radix);
      std::swap(from, to);
      done *= radix;
    } while (done < length);
  };
  return {own.all(), run};
}

}  // namespace offramp::cuda::routines
