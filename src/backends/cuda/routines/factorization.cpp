#include "ops/factorization.h"

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kMatrixBytes = std::int64_t{36} * 1024;
constexpr std::int64_t kBlocksOfAMultiprocessor = 6;

/// A thread is through a matrix of so many elements as soon as a block, and through a larger one
/// sooner than the blocks are through some waves of them.
constexpr std::int64_t kTinyArea = 32;
constexpr std::int64_t kSmallArea = 256;
constexpr std::int64_t kWaves = 4;

/// As in "factorization.cuh".
struct Matrices {
  std::int64_t count;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t width;
  std::int64_t at_once;
};

}  // namespace

Method factorize(const Node& node, const Target& target) {
  const auto& op = *node.op.as<ops::Factorize>();
  const DType dtype = node.input(0)->dtype();
  const std::string entry = to_text(op.kind) + "_matrices";
  const KernelSet own(
      KernelText().element(dtype).constant("kMatrixBytes", kMatrixBytes).file("factorization.cuh"),
      {entry}, target);
  const std::int64_t wave = std::max(target.multiprocessors, 1) * kBlocksOfAMultiprocessor;
  const std::int64_t room = kMatrixBytes * 8 / bit_width(dtype);
  const auto run = [&node, &op, own, entry, wave, room](Call& call) {
    const Tensor x = call.tensor(node.input(0));
    if (x.element_count() == 0) return;
    const std::int64_t rows = x.shape().end()[-2];
    const std::int64_t width = x.shape().back();
    const std::int64_t area = rows * width;
    Matrices all = {x.element_count() / area, rows, op.columns.evaluate(call.sizes()), width, 1};
    std::int64_t warps = std::clamp<std::int64_t>(rows / 2, 1, kThreads / kWarp);
    if (area <= kTinyArea || (area <= kSmallArea && all.count > kWaves * wave)) {
      all.at_once = std::min<std::int64_t>(room / (area | 1), kThreads);
      warps = kThreads / kWarp;
    }
    const std::int64_t blocks = std::min(divided_up(all.count, all.at_once), kWaves * wave);
    own.launch(call, entry, grid_of_blocks(blocks, warps * kWarp), x.data(),
               call.address(node.output()), all);
  };
  return {own.all(), run};
}

}  // namespace offramp::cuda::routines
