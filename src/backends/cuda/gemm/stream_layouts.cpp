#include "backends/cuda/gemm/stream_layouts.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/fuse/preludes.h"
#include "backends/cuda/lower/operators.h"
#include "support/format.h"

namespace offramp::cuda {
namespace {

// Blocks go to whichever multiprocessor has room. Where two of one kernel fit, some get two and
// others none, which doubles the time. So kernels ask for more shared memory than they use.
// Products that widen their rows take turns with others in most models, and ask for over half,
// which leaves room for one block of the product before or after them, and of that alone.
constexpr std::int64_t kLargerHalf = 117 << 10;
constexpr std::int64_t kSmallerHalf = 107 << 10;

/// What a block may use of either half, and of a multiprocessor that it shares with no product.
constexpr std::int64_t kSharedRoom = 104 << 10;
constexpr std::int64_t kOwnRoom = 146 << 10;

constexpr int kStageBytes = 14 << 10;  // So many repay a barrier.
constexpr int kMaxStages = 12;

/// Beyond these, 16-bit weights are no longer most of the work, and other kernels are better.
constexpr int kFewRows = 64;

/// How the warps of a cluster divide a stage.
struct Division {
  int across, deep, tiles, split = 1;
  bool uses_wgmma = false;
};

std::vector<Division> divisions_for(int rows) {
  if (rows <= 8) return {{1, 8, 1}, {1, 8, 2}, {2, 4, 1}, {2, 4, 2}, {4, 2, 2}};
  if (rows <= kFewRows) {
    std::vector<Division> all = {{1, 4, 1}, {1, 8, 1}, {4, 2, 1}, {4, 2, 2}, {8, 1, 2}};
    for (const int split : {1, 2}) all.insert(all.end(), {{1, 4, 2, split}, {2, 4, 1, split}});
    for (const int split : {1, 2, 4}) {
      all.insert(all.end(), {{4, 2, 1, split, true}, {8, 1, 1, split, true}});
    }
    return all;
  }
  if (rows > 128) return {{8, 1, 1, 1, true}};
  return {{8, 1, 1, 1, true}, {8, 1, 1, 2, true}, {8, 1, 1, 4, true}, {8, 1, 2, 1, true}};
}

std::int64_t chunks_of(const StreamExtents& extents) { return divided_up(extents.columns, kChunk); }

/// The most rows of a tile.
int tallest_for(const StreamLayout& format, const StreamExtents& extents) {
  // With fewer weights, a kernel that leaves room for its neighbours does better.
  constexpr std::int64_t kManyWeights = 1 << 22;
  if (format.keeps_left) return kMostKeptRows;
  if (format.bits < 16) return 256;
  return extents.columns * format.depth >= kManyWeights ? kFewRows : kMostKeptRows;
}

/// Of the busiest block.
std::int64_t passes_of(const StreamLayout& layout, const StreamExtents& extents,
                       const Target& target) {
  if (!layout.makes_passes()) return 1;
  return divided_up(divided_up(chunks_of(extents), target.multiprocessors) * kChunk,
                    layout.columns());
}

Size tiles_of(const StreamLayout& layout, const StreamExtents& extents) {
  return ceil_div(extents.rows, layout.rows) * divided_up(extents.columns, layout.columns());
}

std::string name_of(const StreamLayout& layout) {
  std::string text = fmt::format("stream {}x{} in {}x{} warps", layout.rows, layout.columns(),
                                 layout.across, layout.deep);
  if (layout.uses_wgmma) text += " by wgmma";
  if (layout.split > 1) text += fmt::format(" split {}", layout.split);
  return layout.keeps_left ? text + " with its norm" : text;
}

/// Whether its blocks of some dozens of rows are about one for each multiprocessor.
bool has_own_room(const StreamLayout& layout, const StreamExtents& extents, const Target& target) {
  // Larger clusters leave some multiprocessors out.
  return target.arch().has_wgmma && !layout.makes_passes() && layout.rows <= kFewRows &&
         layout.split <= 2 &&
         divided_up(extents.columns, layout.columns()) * layout.split <= target.multiprocessors;
}

int bytes_of_a_turn(const StreamLayout& layout) {
  return layout.stage_bytes() + (layout.keeps_left ? 0 : layout.left_stage_bytes());
}

/// What a block takes over one stage, if it has the multiprocessor to itself.
double cycles_of_a_turn(const StreamLayout& layout) {
  const double operands = layout.columns() * layout.stage_depth() / 256.0;
  const double octets = std::ceil(layout.rows / 8.0);
  const double unpacking = layout.bits < 16 ? 8 : 1;
  // A warp of wgmma unpacks while its last operands are multiplied.
  const double each = layout.uses_wgmma ? std::max(3 + 1.45 * octets, 2 * unpacking)
                                        : unpacking + (layout.tiles > 1 ? 1.8 : 2.2) * octets;
  const double computing = each * operands * (layout.threads() < 256 ? 1.2 : 1);
  const double loading = bytes_of_a_turn(layout) / 45.0;
  return std::max(computing, loading) + 0.15 * std::min(computing, loading) + 30;
}

StreamLayout with_steps_for(StreamLayout layout, int bytes) {
  while (bytes_of_a_turn(layout) < bytes &&
         2 * layout.stage_depth() * layout.split <= layout.depth) {
    layout.steps *= 2;
  }
  return layout;
}

std::optional<StreamLayout> with_stages_in(StreamLayout layout, std::int64_t passes,
                                           std::int64_t room) {
  layout.stages =
      static_cast<int>(std::clamp<std::int64_t>(passes * layout.turns(), 2, kMaxStages));
  while (layout.shared_bytes() > room && layout.stages > 2) --layout.stages;
  return layout.shared_bytes() <= room ? std::optional(layout) : std::nullopt;
}

}  // namespace

StreamLayout with_steps(StreamLayout layout) { return with_steps_for(layout, kStageBytes); }

std::optional<StreamLayout> with_stages(StreamLayout layout, std::int64_t passes,
                                        const Target& target) {
  const std::int64_t all = target.arch().shared_bytes;
  return with_stages_in(layout, passes,
                        residents_of(layout) > 1 ? std::min(kSharedRoom, all) : all);
}

std::int64_t shared_bytes_for(const StreamLayout& layout, const StreamExtents& extents,
                              const Target& target) {
  // Smaller weights gain more if several kernels can start early.
  constexpr std::int64_t kLargeBytes = 2 << 20;
  const bool is_large = extents.columns * layout.depth / 8 * layout.bits >= kLargeBytes;
  std::int64_t least = 0;
  if (is_large && target.arch().has_wgmma && layout.makes_passes()) {
    least = extents.columns > layout.depth ? kLargerHalf : kSmallerHalf;
  } else if (is_large && has_own_room(layout, extents, target)) {
    least = kLargerHalf;
  }
  return std::max<std::int64_t>(layout.shared_bytes(), least);
}

int residents_of(const StreamLayout& layout) { return layout.rows * layout.tiles > 128 ? 1 : 2; }

std::vector<StreamLayout> stream_layouts(const StreamLayout& format, const StreamExtents& extents,
                                         const Symbols& symbols, const Target& target) {
  const Bounds bounds = symbols.bounds(extents.rows);
  const bool has_wgmma = target.arch().has_wgmma;
  const int tallest = tallest_for(format, extents);
  if (format.keeps_left && format.depth % format.kStep != 0) return {};
  std::vector<StreamLayout> layouts;
  int fewer = 0;
  for (const int rows : {1, 2, 4, 8, 16, 32, 64, 128, 256}) {
    if (std::exchange(fewer, rows) >= bounds.max) break;
    if (rows > tallest) break;
    if (rows < bounds.min && (rows < 32 || (format.bits == 16 && bounds.min > kFewRows))) continue;
    for (const auto& [across, deep, tiles, split, uses_wgmma] : divisions_for(rows)) {
      if ((uses_wgmma || split > 1) && !has_wgmma) continue;
      StreamLayout layout = format;
      std::tie(layout.rows, layout.across, layout.deep, layout.tiles, layout.split) =
          std::tie(rows, across, deep, tiles, split);
      layout.uses_wgmma = uses_wgmma;
      const bool is_alone = has_own_room(layout, extents, target);
      layout = with_steps_for(layout, is_alone ? 2 * kStageBytes : kStageBytes);
      if (split > 1 && layout.stage_depth() * split > layout.depth) continue;
      const std::optional<StreamLayout> fitted =
          is_alone ? with_stages_in(layout, 1, kOwnRoom)
                   : with_stages(layout, passes_of(layout, extents, target), target);
      if (fitted) layouts.push_back(*fitted);
    }
  }
  return layouts;
}

void spread(Launch& launch, const StreamLayout& layout, const StreamExtents& extents) {
  launch.clusters = layout.makes_passes() ? chunks_of(extents) : tiles_of(layout, extents);
  launch.cluster = layout.split;
  launch.residents = layout.makes_passes() ? 1 : 0;
}

// Like those of its rivals, the cost leaves out the wait for the weights, which is the same for
// all.
Variant variant_of(const StreamLayout& layout, const StreamExtents& extents, const Target& target) {
  constexpr double kCycle = 1.0 / 1700;
  const double finishing = 200 + layout.rows * layout.columns() * layout.deep / 6.0;
  const double pass = layout.turns() * cycles_of_a_turn(layout) + finishing;
  const double start = 1.2 + (layout.split > 1 ? 0.4 : 0) + (layout.keeps_left ? 0.3 : 0);
  const Size turns = layout.makes_passes() ? passes_of(layout, extents, target)
                                           : ceil_div(tiles_of(layout, extents) * layout.split,
                                                      target.multiprocessors);
  const std::int64_t most_rows = layout.makes_passes() ? layout.rows
                                 : layout.bits == 16   ? kFewRows
                                                       : kMaxExtent;
  return {name_of(layout), {{{start}, {pass * kCycle, {turns}}}}, {most_rows - extents.rows}};
}

}  // namespace offramp::cuda
