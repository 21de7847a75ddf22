#include "backends/cuda/gemm/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/format.h"

namespace offramp::cuda {
namespace {

constexpr int kMaxStages = 12;

/// A cluster takes one of these at a time.
Size tiles(const Tiling& tiling, const Extents& extents) {
  return extents.matrices *
         ceil_div(extents.rows, std::int64_t{tiling.tile_rows()} * tiling.pair()) *
         divided_up(extents.columns, tiling.columns);
}

std::int64_t bytes_of_weights(const Extents& extents) {
  return extents.columns * extents.steps * Sm90::kRowBytes;
}

std::string name_of(const Tiling& tiling) {
  std::string text = fmt::format("wgmma {}x{}", tiling.tile_rows(), tiling.columns);
  if (tiling.take_turns) text += " in turns";
  if (tiling.paired) text += " in pairs";
  if (tiling.split > 1) return text + fmt::format(" split {}", tiling.split);
  return tiling.residents > 1 ? text + fmt::format(" by {}", tiling.residents) : text;
}

}  // namespace

int stages_of(const Tiling& tiling, std::int64_t steps) {
  const int room =
      Sm90::kSharedBytes / tiling.residents - Sm90::kReservedBytes - tiling.shared_bytes(0);
  const std::int64_t useful =
      tiling.split > 1 ? divided_up(steps, tiling.split) : std::max<std::int64_t>(steps, 2) * 2;
  // Four large stages hide the memory's latency, and more were up to 15% slower.
  const int enough = tiling.stage_bytes() > 32 << 10 && !tiling.take_turns ? 4 : kMaxStages;
  const auto most = std::min<std::int64_t>({room / tiling.stage_bytes(), useful, enough});
  // With a multiple of the steps, weights stay in their stages.
  const std::int64_t whole = most / steps * steps;
  return static_cast<int>(whole >= 3 ? whole : most);
}

int band_of(const Tiling& tiling, const Extents& extents) {
  // Smaller weights stay in the L2 cache in any order. A band makes a wave about square.
  constexpr std::int64_t kCachedBytes = 8 << 20;
  constexpr int kBandRows = 2048;
  if (bytes_of_weights(extents) <= kCachedBytes || extents.matrices != 1) return 1;
  return kBandRows / (tiling.tile_rows() * tiling.pair());
}

bool prefetches_weights(const Tiling& tiling, const Extents& extents) {
  // A block that fills its multiprocessor seldom starts early, and its first stages would wait.
  constexpr std::int64_t kFewBytes = 2 << 20;
  return tiling.residents > 1 || bytes_of_weights(extents) <= kFewBytes;
}

int units_ahead(const Tiling& tiling, bool has_scales) {
  const bool is_crowded = tiling.residents * tiling.groups > 2;
  if (has_scales) return is_crowded ? 1 : 2;
  if (tiling.sums() > 128) return 1;
  return is_crowded ? 2 : 4;
}

void spread(Launch& launch, const Tiling& tiling, const Extents& extents) {
  launch.clusters = tiles(tiling, extents);
  launch.cluster = tiling.cluster();
  if (tiling.split > 1) return;
  launch.residents = tiling.residents;
  // A block that stays in one column can keep its weights.
  launch.period = divided_up(extents.columns, tiling.columns);
}

Variant variant_of(const Tiling& tiling, const Extents& extents, const Target& target) {
  const auto& [rows, columns, groups, take_turns, residents, split, paired, halves, outboxes] =
      tiling;
  constexpr double kCycle = 1.0 / 1700;
  const Size blocks = tiles(tiling, extents) * tiling.cluster();
  Shape conditions;
  if (split > 1) {
    // It is for one wave. Large clusters of large blocks cannot reach every multiprocessor.
    const int room = target.multiprocessors * residents * (split > 2 && residents == 1 ? 7 : 8) / 8;
    conditions = {extents.steps - std::int64_t{2} * split, room - blocks};
  }
  // In cycles. A step is bound by the matrix unit, by shared memory or by the L2 cache.
  const double area = tiling.tile_rows() * columns;
  const double loaded = tiling.tile_rows() + columns * (paired ? 0.6 : 1.0);
  const double step =
      std::max({area / 32, tiling.tile_rows() / 64.0 * (64 + columns), loaded * 2.6}) *
      extents.fill;
  const double multiplying = static_cast<double>(divided_up(extents.steps, split)) * step;
  const double finishing = 300 + area / (take_turns ? 6 : 6 * groups);
  const double lanes = take_turns ? 2 : residents;
  const double tile = std::max({multiplying, (multiplying + finishing + 300) / lanes, area / 8});
  const double exchanging = split == 1 ? 0 : 600 + (tiling.exchanges_in_stages() ? area / 5 : 0);
  const double first = multiplying + finishing + exchanging;
  const std::int64_t parts = halves ? 2 : 1;
  const Size later_parts = max(ceil_div(blocks * parts, target.multiprocessors) - parts, 0);
  return {name_of(tiling),
          {{{(residents > 1 ? 1.5 : 2) + first * kCycle},
            {tile * kCycle / static_cast<double>(parts), {later_parts}}}},
          conditions};
}

std::vector<Tiling> tilings() {
  std::vector<Tiling> all;
  for (const int columns : {32, 64, 96, 128}) {
    all.push_back({.columns = columns, .residents = 2});
    all.push_back({.columns = columns, .residents = columns <= 64 ? 4 : 3});
    if (columns <= 64) all.push_back({.columns = columns, .groups = 2, .residents = 2});
    all.push_back({.rows = 128, .columns = columns, .groups = 2, .take_turns = true});
  }
  for (const int columns : {32, 64}) {
    for (const int split : {2, 3, 4, 8}) {
      all.push_back({.columns = columns, .residents = 2, .split = split});
    }
  }
  all.insert(all.end(),
             {{.rows = 128, .columns = 128, .residents = 2},
              // Few rows by deep weights.
              {.columns = 96},
              {.columns = 96, .split = 2},
              {.columns = 64, .groups = 2, .split = 2},
              {.columns = 96, .groups = 2, .split = 2},
              {.columns = 96, .groups = 2, .split = 4},
              {.columns = 128, .groups = 2, .split = 2},
              // One of these sizes fills its waves well.
              {.columns = 64, .groups = 2},
              {.columns = 96, .groups = 2},
              {.columns = 128, .groups = 2},
              {.columns = 160, .groups = 2},
              {.columns = 192, .groups = 2, .outboxes = 3},
              {.columns = 224, .groups = 2},
              {.columns = 256, .groups = 2, .halves = true, .outboxes = 2},
              {.columns = 96, .groups = 3},
              {.columns = 192, .groups = 3},
              {.rows = 128, .columns = 128, .groups = 2},
              {.rows = 128, .columns = 160, .groups = 2},
              // Many rows of little depth.
              {.columns = 128, .groups = 2, .paired = true},
              {.columns = 192, .groups = 2, .paired = true, .halves = true},
              {.columns = 256, .groups = 2, .paired = true, .halves = true},
              {.columns = 192, .groups = 2, .take_turns = true},
              {.columns = 256, .groups = 2, .take_turns = true},
              {.rows = 128, .columns = 128, .groups = 2, .take_turns = true, .paired = true}});
  return all;
}

std::vector<Tiling> tilings_for_batches() {
  return {{.columns = 64, .residents = 4},
          {.columns = 128, .residents = 2},
          {.rows = 128, .columns = 64, .groups = 2, .take_turns = true},
          {.rows = 128, .columns = 128, .groups = 2, .take_turns = true},
          {.columns = 256, .groups = 2}};
}

}  // namespace offramp::cuda
