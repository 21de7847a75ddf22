#include "backends/cuda/gemm/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/format.h"

namespace offramp::cuda {
namespace {

constexpr int kSharedBytes = 228 << 10;
constexpr int kReservedBytes = 1 << 10;       // The driver's, for each block.
constexpr int kOtherBytes = (1 << 10) + 256;  // To align the stages, and for the barriers.
constexpr int kMaxStages = 12;

int stage_bytes(const Tiling& tiling) { return (tiling.tile_rows() + tiling.columns) * 128; }

int exchange_bytes(const Tiling& tiling) {
  const auto warps = static_cast<int>(divided_up(4, tiling.split));
  return tiling.split > 1 ? tiling.split * warps * tiling.sums() * 128 : 0;
}

int cluster(const Tiling& tiling) { return tiling.paired ? 2 : tiling.split; }

/// A cluster takes one of these at a time.
Size tiles(const Tiling& tiling, const Extents& extents) {
  return ceil_div(extents.rows, std::int64_t{tiling.tile_rows()} * (tiling.paired ? 2 : 1)) *
         divided_up(extents.columns, tiling.columns);
}

}  // namespace

std::string Tiling::name() const {
  std::string text = fmt::format("wgmma {}x{}", tile_rows(), columns);
  if (take_turns) text += " in turns";
  if (paired) text += " in pairs";
  if (split > 1) return text + fmt::format(" split {}", split);
  return residents > 1 ? text + fmt::format(" by {}", residents) : text;
}

// Only whole groups of warps can give their registers to others.
unsigned Tiling::threads() const { return groups * 128 + (groups == 2 && sums() >= 96 ? 128 : 32); }

int Tiling::stages(std::int64_t steps) const {
  const int room = kSharedBytes / residents - kReservedBytes - kOtherBytes - exchange_bytes(*this);
  const std::int64_t useful =
      split > 1 ? divided_up(steps, split) : std::max<std::int64_t>(steps, 2) * 2;
  const auto most = std::min<std::int64_t>({room / stage_bytes(*this), useful, kMaxStages});
  // With a multiple of the steps, weights stay in their stages.
  const std::int64_t whole = most / steps * steps;
  return static_cast<int>(whole >= 3 ? whole : most);
}

int Tiling::shared_bytes(std::int64_t steps) const {
  return stages(steps) * stage_bytes(*this) + exchange_bytes(*this) + kOtherBytes;
}

int Tiling::units_ahead(bool has_scales) const {
  if (has_scales) return residents * groups > 2 ? 1 : 2;
  return residents * groups > 2 || sums() > 128 ? 2 : 4;
}

void Tiling::spread(Launch& launch, const Extents& extents) const {
  launch.clusters = tiles(*this, extents);
  launch.cluster = cluster(*this);
  if (split > 1) return;
  launch.residents = residents;
  // A block that stays in one column can keep its weights.
  launch.period = divided_up(extents.columns, columns);
}

Variant Tiling::variant(const Extents& extents, const Target& target) const {
  constexpr double kCycle = 1.0 / 1700;
  const Size blocks = tiles(*this, extents) * cluster(*this);
  Shape conditions;
  if (split > 1)
    conditions = {extents.steps - std::int64_t{2} * split,
                  Size(2) * target.multiprocessors - blocks};
  // In cycles. A step is bound by the matrix unit, by shared memory or by the L2 cache.
  const double area = tile_rows() * columns;
  const double loaded = tile_rows() + columns * (paired ? 0.6 : 1.0);
  const double step =
      std::max({area / 32, tile_rows() / 64.0 * (64 + columns), loaded * 2.6}) * extents.fill;
  const double multiplying = static_cast<double>(divided_up(extents.steps, split)) * step;
  const double finishing = 300 + area / (take_turns ? 6 : 6 * groups);
  const double lanes = take_turns ? 2 : residents;
  const double tile = std::max({multiplying, (multiplying + finishing + 300) / lanes, area / 8});
  const double first = multiplying + finishing + (split > 1 ? 600 : 0);
  const Size later_waves = max(ceil_div(blocks, target.multiprocessors) - 1, 0);
  return {name(),
          {{{(residents > 1 ? 1.5 : 2) + first * kCycle}, {tile * kCycle, {later_waves}}}},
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
  all.push_back({.rows = 128, .columns = 128, .residents = 2});
  for (const bool paired : {false, true}) {
    for (const int columns : {128, 192, 256}) {
      all.push_back({.columns = columns, .groups = 2, .paired = paired});
      all.push_back({.columns = columns, .groups = 2, .take_turns = true, .paired = paired});
    }
    all.push_back({.rows = 128, .columns = 128, .groups = 2, .paired = paired});
  }
  all.push_back({.rows = 128, .columns = 128, .groups = 2, .take_turns = true, .paired = true});
  return all;
}

}  // namespace offramp::cuda
