#include <bit>

#include "backends/cuda/kernels/fourier_layout.h"
#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/signal.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kBlocksOfAMultiprocessor = 4;

/// A prime factor costs that many products for each result.
constexpr std::int64_t kLargestPrime = 127;

/// So many neighbouring lines read and write whole sectors.
constexpr std::int64_t kLeastLines = 8;

Signals signals_of(const ops::Dft& op, std::span<const std::int64_t> shape, const Bindings& sizes) {
  const std::int64_t length = op.length.evaluate(sizes);
  require(length <= kMaxExtent / 2, "a Fourier transform of {} samples is too long", length);
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
  return {.count = element_count(shape.first(shape.size() - 2)),
          .samples = shape.end()[-2],
          .parts = shape.back(),
          .length = length,
          .size = ops::even_factors(length, kLargestPrime, 1) ? length : padded,
          .bins = op.bins.evaluate(sizes),
          .inverse = op.inverse};
}

/// Those of the fewest passes.
Dims radices_of(std::int64_t size, std::int64_t room) {
  if (size <= room) return {size};
  for (std::size_t passes = 2;; ++passes) {
    Dims radices = ops::even_factors(size, kLargestPrime, passes).value();
    if (std::ranges::max(radices) <= room / kLeastLines) return radices;
  }
}

/// The launches of one call.
class Passes {
 public:
  Passes(const Node& node, Call& call, const KernelSet& kernels, std::int64_t wave)
      : call_(call),
        kernels_(kernels),
        wave_(wave),
        x_(call.tensor(node.input(0))),
        out_(call.address(node.output())),
        element_bytes_(x_.dtype() == DType::Float64 ? 16 : 8),
        signals_(signals_of(*node.op.as<ops::Dft>(), x_.shape(), call.sizes())),
        radices_(radices_of(signals_.size, room())) {}

  void run() {
    if (signals_.count == 0) return;
    const bool convolves = signals_.size != signals_.length;
    if (convolves || radices_.size() > 1) {
      const std::int64_t bytes = signals_.size * element_bytes_;
      const std::array parts =
          workspaces(call_, bytes * signals_.count, bytes * signals_.count, convolves ? bytes : 0);
      from_ = parts[0];
      to_ = parts[1];
      filter_ = parts[2];
    }
    if (convolves) transform(FourierSource::Filter, false);
    transform(FourierSource::Operand, !convolves);
    if (convolves) transform(FourierSource::FilteredDraft, true);
  }

 private:
  std::int64_t room() const { return kFourierBytes / element_bytes_; }

  void transform(FourierSource source, bool gives_result) {
    const bool is_filter = source == FourierSource::Filter;
    Signals signals = signals_;
    if (is_filter) signals.count = 1;
    std::int64_t done = 1;
    for (const std::int64_t radix : radices_) {
      const bool is_last = done * radix == signals.size;
      const std::int64_t all = signals.count * (signals.size / radix);
      const std::int64_t least = radices_.size() > 1 ? kLeastLines : divided_up(kThreads, radix);
      const std::int64_t lines = std::min(std::max(all / wave_, least), room() / radix);
      const FourierPass pass = {static_cast<unsigned>(done), static_cast<int>(radix),
                                static_cast<int>(lines), done == 1 ? source : FourierSource::Draft,
                                is_last && gives_result};
      kernels_.launch(call_, "fourier_pass",
                      grid_of_blocks(std::min(divided_up(all, lines), wave_)), x_.data(), from_,
                      filter_, is_last && is_filter ? filter_ : to_, out_, signals, pass);
      std::swap(from_, to_);
      done *= radix;
    }
  }

  Call& call_;
  const KernelSet& kernels_;
  std::int64_t wave_;
  Tensor x_;
  void* out_;
  std::int64_t element_bytes_;
  Signals signals_;
  Dims radices_;
  void* from_ = nullptr;
  void* to_ = nullptr;
  void* filter_ = nullptr;
};

}  // namespace

Method fourier_transform(const Node& node, const Target& target) {
  const KernelSet own(KernelText().element(node.input(0)->dtype()).file("fourier.cuh"),
                      {"fourier_pass"}, target);
  const std::int64_t wave = std::max(target.multiprocessors, 1) * kBlocksOfAMultiprocessor;
  return {own.all(), [&node, own, wave](Call& call) { Passes(node, call, own, wave).run(); }};
}

}  // namespace offramp::cuda::routines
