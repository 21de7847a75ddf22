#pragma once

#include <array>
#include <cstdint>
#include <ranges>
#include <string_view>

#include "support/reflect.h"

namespace offramp::cuda {

/// What a generation of GPUs has.
struct Arch {
  int capability = 0;             ///< Of its first member.
  std::int64_t shared_bytes = 0;  ///< What one block may ask for, with some to spare.
  std::int64_t cache_bytes = 0;   ///< The L2 cache of its largest member.
  bool has_mma = false;           ///< `mma.sync` on 16 by 16 halves, and `cp.async`.
  bool has_wgmma = false;         ///< With the copy engine for tiles, and clusters.
  std::string_view suffix = {};   ///< Of the target that has the instructions of its own.
};

inline constexpr std::array<Arch, 4> kArchs = {{
    {.capability = 75, .shared_bytes = 48 << 10, .cache_bytes = 6 << 20},
    {.capability = 80, .shared_bytes = 96 << 10, .cache_bytes = 96 << 20, .has_mma = true},
    {.capability = 90,
     .shared_bytes = 200 << 10,
     .cache_bytes = 50 << 20,
     .has_mma = true,
     .has_wgmma = true,
     .suffix = "a"},
    {.capability = 100, .shared_bytes = 96 << 10, .cache_bytes = 128 << 20, .has_mma = true},
}};

constexpr const Arch& arch_of(int capability) {
  for (const Arch& arch : std::views::reverse(kArchs)) {
    if (arch.capability <= capability) return arch;
  }
  return kArchs[0];
}

/// The GPU that code is made for, which need not be here.
struct Target {
  int capability = 0;
  int multiprocessors = 0;        ///< For estimates. The GPU that runs the code may differ.
  bool multiplies_bytes = false;  ///< Whether that is no slower than to multiply floats.
  bool allows_tf32 = false;
  bool has_conditional_nodes = true;  ///< In its driver's graphs.
  int generation = capability;        ///< Whose kernels to use, which may be an earlier one's.
  OFFRAMP_FIELDS(capability, multiprocessors, multiplies_bytes, allows_tf32, has_conditional_nodes,
                 generation);

  const Arch& arch() const { return arch_of(generation); }
};

inline std::int64_t divided_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit;
}

}  // namespace offramp::cuda
