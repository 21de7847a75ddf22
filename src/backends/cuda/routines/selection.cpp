// Routines that learn a size from the data. Each waits once for the GPU, to read it.

#include "ops/selection.h"

#include "backends/cuda/routines/methods.h"
#include "backends/cuda/routines/scan.h"
#include "backends/cuda/routines/sort.h"
#include "ops/sizes.h"
#include "tensor/elements.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kCountBytes = sizeof(std::int64_t);
constexpr std::int64_t kFlagsForAWarp = 512;

/// Turns counts into their running sums.
class Counter {
 public:
  explicit Counter(const Target& target) : accumulator_(target, DType::Int64) {}

  const Kernels& kernels() const { return accumulator_.kernels(); }

  std::int64_t workspace_bytes(std::int64_t length) const {
    return accumulator_.workspace_bytes({.length = length});
  }

  void sum(Call& call, void* counts, std::int64_t length, void* workspace) const {
    accumulator_.run(call, {.length = length}, counts, counts, workspace);
  }

  /// Also makes the total the value of `size`.
  void define(Call& call, const NewSize& size, void* counts, std::int64_t length,
              void* workspace) const {
    sum(call, counts, length, workspace);
    std::int64_t total = 0;
    if (length > 0) {
      const Tensor last(DType::Int64, {}, static_cast<std::int64_t*>(counts) + length - 1,
                        Device::Gpu);
      total = *download(call, last).data<std::int64_t>();
    }
    call.sizes()[size.name] = total;
  }

 private:
  Accumulator accumulator_;
};

}  // namespace

Method nonzero(const Node& node, const Target& target) {
  const Counter counter(target);
  const KernelSet own(KernelText()
                          .constant("kRank", node.input(0)->rank())
                          .constant("kPiece", kFlagsForAWarp)
                          .file("nonzero.cuh"),
                      {"count_flags", "write_coordinates"}, target);
  const auto run = [&node, counter, own](Call& call) {
    const Tensor flags = call.tensor(node.input(0));
    const std::int64_t size = flags.element_count();
    const std::int64_t pieces = divided_up(size, kFlagsForAWarp);
    const Grid grid = grid_of_blocks(divided_up(pieces * kWarp, kThreads));
    const auto [counts, spare] =
        workspaces(call, pieces * kCountBytes, counter.workspace_bytes(pieces));
    own.launch(call, "count_flags", grid, flags.data(), counts, size);
    counter.define(call, node.op.as<ops::NonZero>()->count, counts, pieces, spare);
    own.launch(call, "write_coordinates", grid, flags.data(), counts, call.address(node.output()),
               size, per_axis(flags.shape()));
  };
  return {joined({counter.kernels(), own.all()}), run};
}

Method unique(const Node& node, const Target& target) {
  const Counter counter(target);
  const bool has_rows = node.input(0)->shape()[1] != 1;
  const Sorter sorter(target, {.stored = node.input(0)->dtype(), .has_rows = has_rows});
  const KernelSet own(sorter.text().file("unique.cuh"),
                      {"mark_groups", "find_group_starts", "write_groups"}, target);
  const auto run = [&node, counter, sorter, own](Call& call) {
    const auto& op = *node.op.as<ops::Unique>();
    const Tensor x = call.tensor(node.input(0));
    const std::int64_t rows = x.shape()[0];
    const Sorter::Source source = {x.data(), {.length = rows}, x.shape()[1]};
    const auto [items, by_place, by_row, starts, spare] =
        workspaces(call, sorter.workspace_bytes(source.lines, rows), rows * kCountBytes,
                   rows * kCountBytes, (rows + 1) * kCountBytes, counter.workspace_bytes(rows));
    const Grid grid = grid_for_each(rows);
    const void* sorted = sorter.run(call, source, rows, items);
    own.launch(call, "mark_groups", grid, source, sorted, by_place, by_row);
    if (!op.sorted) counter.sum(call, by_row, rows, spare);
    counter.define(call, op.count, by_place, rows, spare);
    own.launch(call, "find_group_starts", grid, by_place, starts, rows);
    own.launch(call, "write_groups", grid, sorted, by_place, op.sorted ? nullptr : by_row, starts,
               call.address(node.output(0)), call.address(node.output(1)),
               call.address(node.output(2)), rows);
  };
  return {joined({counter.kernels(), sorter.kernels(), own.all()}), run};
}

Method non_max_suppression(const Node& node, const Target& target) {
  const Counter counter(target);
  const Sorter sorter(
      target, {.stored = node.input(1)->dtype(), .compared = DType::Float32, .descending = true});
  const KernelSet own(sorter.text().file("suppression.cuh"), {"suppress_boxes", "write_boxes"},
                      target);
  const auto run = [&node, counter, sorter, own](Call& call) {
    const auto operand = [&](std::size_t index) {
      return index < node.inputs.size() ? call.address(node.input(index)) : nullptr;
    };
    const Dims shape = call.tensor(node.input(1)).shape();
    const Lines lines = Lines::along(shape, 2);
    const std::int64_t candidates = lines.count * lines.length;
    const auto [items, boxes, indices, counts, spare] =
        workspaces(call, sorter.workspace_bytes(lines, lines.length),
                   candidates * 4 * sizeof(float), candidates * sizeof(std::uint32_t),
                   lines.count * kCountBytes, counter.workspace_bytes(lines.count));
    const Sorter::Source scores = {operand(1), lines};
    const void* sorted = sorter.run(call, scores, lines.length, items);
    const Grid grid = grid_of_blocks(lines.count);
    own.launch(call, "suppress_boxes", grid, scores, sorted, operand(0), operand(2), operand(3),
               operand(4), boxes, indices, counts, shape[1]);
    counter.define(call, node.op.as<ops::NonMaxSuppression>()->count, counts, lines.count, spare);
    own.launch(call, "write_boxes", grid, indices, counts, call.address(node.output()),
               lines.length, shape[1]);
  };
  return {joined({counter.kernels(), sorter.kernels(), own.all()}), run};
}

Method read_sizes(const Node& node, const Target& /*target*/) {
  return {{}, [&node](Call& call) {
            const Dims values = elements<std::int64_t>(download(call, call.tensor(node.input(0))));
            const std::vector<NewSize>& sizes = node.op.as<ops::ReadSizes>()->sizes;
            for (std::size_t index = 0; index < sizes.size(); ++index) {
              call.sizes()[sizes[index].name] = values[index];
            }
          }};
}

}  // namespace offramp::cuda::routines
