// Determinants and Fourier transforms.

#include <bit>

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/signal.h"
#include "tensor/dtype.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kBlocksOfAMultiprocessor = 16;
constexpr std::int64_t kLargestCheapRadix = 16;
constexpr std::int64_t kLargestRadix = 256;
constexpr std::int64_t kComplexBytes = 2 * sizeof(double);

/// As in "fourier.cuh".
struct Signals {
  std::int64_t count;
  std::int64_t samples;
  std::int64_t parts;
  std::int64_t length;
  std::int64_t size;
  std::int64_t bins;
  std::int64_t inverse;
};

/// A pass costs as many products for each result as its radix, and one trip through memory.
/// Nothing if the size has a prime factor that is too large.
std::optional<Dims> radices_of(std::int64_t size) {
  Dims radices;
  const auto take = [&](std::int64_t radix) {
    for (; size % radix == 0; size /= radix) radices.push_back(radix);
  };
  for (std::int64_t radix = kLargestCheapRadix; radix > 1; --radix) take(radix);
  for (std::int64_t radix = kLargestCheapRadix + 1; radix <= kLargestRadix; ++radix) take(radix);
  return size == 1 ? std::optional(radices) : std::nullopt;
}

Signals signals_of(const ops::Dft& op, std::span<const std::int64_t> shape, const Bindings& sizes) {
  const std::int64_t length = op.length.evaluate(sizes);
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length));
  return {.count = element_count(shape.first(shape.size() - 2)),
          .samples = shape.end()[-2],
          .parts = shape.back(),
          .length = length,
          .size = radices_of(length) ? length : padded,
          .bins = op.bins.evaluate(sizes),
          .inverse = op.inverse};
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
                      {"load_signals", "join_transforms", "filter_spectra", "store_bins"}, target);
  const auto run = [&node, own](Call& call) {
    const Tensor x = call.tensor(node.input(0));
    const Signals signals = signals_of(*node.op.as<ops::Dft>(), x.shape(), call.sizes());
    const bool convolves = signals.size != signals.length;
    const std::int64_t loaded = signals.count + (convolves ? 1 : 0);
    const std::int64_t bytes = signals.size * kComplexBytes;
    const std::array parts = workspaces(call, bytes, loaded * bytes, loaded * bytes);
    void* roots = parts[0];
    void* from = parts[1];
    void* to = parts[2];
    const Grid grid = grid_for_each(loaded * signals.size);
    const Dims radices = radices_of(signals.size).value();
    const auto transform = [&](std::int64_t count) {
      std::int64_t done = 1;
      for (const std::int64_t radix : radices) {
        own.launch(call, "join_transforms", grid, from, roots, to, count, signals.size, done,
                   radix);
        std::swap(from, to);
        done *= radix;
      }
    };
    own.launch(call, "load_signals", grid, x.data(), from, roots, signals);
    transform(loaded);
    if (convolves) {
      own.launch(call, "filter_spectra", grid, from, signals);
      transform(signals.count);
    }
    own.launch(call, "store_bins", grid, from, call.address(node.output()), signals);
  };
  return {own.all(), run};
}

}  // namespace offramp::cuda::routines
