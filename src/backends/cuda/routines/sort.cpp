#include "backends/cuda/routines/sort.h"

#include <bit>
#include <limits>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/routines/methods.h"
#include "ops/sorting.h"

namespace offramp::cuda::routines {
namespace {

constexpr std::int64_t kLongestLine = std::numeric_limits<std::uint32_t>::max();

/// The sorted runs that a line is in, after some pass.
struct Runs {
  std::int64_t count;
  std::int64_t size;
};

std::int64_t first_run_size(const Lines& lines) {
  return std::min<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(lines.length)),
                                kSortedAtOnce);
}

std::vector<Runs> passes(const Lines& lines, std::int64_t kept) {
  const std::int64_t size = first_run_size(lines);
  std::vector<Runs> all = {{divided_up(lines.length, size), std::min(size, kept)}};
  while (all.back().count > 1) {
    all.push_back({divided_up(all.back().count, 2), std::min(2 * all.back().size, kept)});
  }
  return all;
}

KernelText sort_text(const Sorter::Order& order) {
  return KernelText()
      .element(order.stored)
      .type("Compared", order.compared == DType::Bool ? CType::UInt32 : number_type(order.compared))
      .type("Key", bit_width(order.compared) == 64 ? CType::UInt64 : CType::UInt32)
      .constant("kDescending", order.descending)
      .constant("kHasRows", order.has_rows)
      .file("sort.cuh");
}

}  // namespace

Sorter::Sorter(const Target& target, const Order& order)
    : item_bytes_(bit_width(order.compared) == 64 ? 16 : 8),
      text_(sort_text(order)),
      kernels_(text_, {"sort_tiles", "merge_runs"}, target) {}

std::int64_t Sorter::workspace_bytes(const Lines& lines, std::int64_t kept) const {
  std::int64_t items = 0;
  for (const Runs& runs : passes(lines, kept)) items = std::max(items, runs.count * runs.size);
  return 2 * lines.count * items * item_bytes_;
}

const void* Sorter::run(Call& call, const Source& source, std::int64_t kept,
                        void* workspace) const {
  const Lines& lines = source.lines;
  require(lines.length <= kLongestLine, "it cannot sort {} elements as one line", lines.length);
  if (kept == 0) return workspace;
  const std::vector<Runs> all = passes(lines, kept);
  void* sorted = workspace;
  void* spare = static_cast<std::byte*>(workspace) + workspace_bytes(lines, kept) / 2;
  const std::int64_t size = first_run_size(lines);
  const Grid tiles = grid_of_blocks(divided_up(lines.count * all[0].count * size, kSortedAtOnce));
  kernels_.launch(call, "sort_tiles", tiles, source, sorted, all[0].count, size, all[0].size);
  for (std::size_t pass = 1; pass < all.size(); ++pass) {
    const Runs& from = all[pass - 1];
    const Runs& to = all[pass];
    const Grid grid = grid_for_each(lines.count * to.count * divided_up(to.size, kMergedAtOnce));
    kernels_.launch(call, "merge_runs", grid, source, sorted, spare, from.count, from.size,
                    to.size);
    std::swap(sorted, spare);
  }
  return sorted;
}

Method top_k(const Node& node, const Target& target) {
  const auto& op = *node.op.as<ops::TopK>();
  const Sorter sorter(target, {.stored = node.input(0)->dtype(), .descending = op.largest});
  const KernelSet own(sorter.text(), {"write_top"}, target);
  return {joined({sorter.kernels(), own.all()}), [&node, &op, sorter, own](Call& call) {
            const Tensor x = call.tensor(node.input(0));
            const Sorter::Source source = {x.data(), Lines::along(x.shape(), op.axis)};
            const std::int64_t kept = op.k.evaluate(call.sizes());
            void* workspace = call.workspace(sorter.workspace_bytes(source.lines, kept));
            const void* sorted = sorter.run(call, source, kept, workspace);
            own.launch(call, "write_top", grid_for_each(source.lines.count * kept), source, sorted,
                       call.address(node.output(0)), call.address(node.output(1)), kept);
          }};
}

}  // namespace offramp::cuda::routines
