#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace offramp {

/// The last work of a call that has checks. If they found no fault, it writes nothing.
struct Settlement {
  /// Overwrites memory, with a copy of other memory or with one byte throughout.
  struct Repair {
    void* to = nullptr;
    const void* from = nullptr;
    std::uint64_t bytes = 0;

    /// If it is set, `from` holds rows, and these are their places in `to`. A negative one has
    /// none.
    const std::int64_t* rows = nullptr;
    std::uint64_t row_bytes = 0;

    std::uint32_t fill = 0;
    std::uint32_t lane = 0;  ///< Repairs of rows are made in their order if they share it.
  };

  /// A verdict that only a second run can turn into a fault. It counts as 0 here.
  static constexpr std::int32_t kDoubt = 1;

  /// On the GPU: the code of this call's fault, which is larger than that, or 0. If it is null,
  /// the repairs are made in any case, and nothing else is done.
  const std::int32_t* verdict = nullptr;

  /// In mapped memory. It gets the code, unless it holds one already.
  std::int32_t* status = nullptr;

  /// For calls that build on each other, and else null. The first is on the GPU, and the second is
  /// its copy in mapped memory. A fault leaves its code in both. Until the first is cleared, every
  /// later call counts as a fault too, whose status is minus that code.
  std::int32_t* stop = nullptr;
  std::int32_t* stop_for_host = nullptr;

  std::vector<Repair> repairs = {};
};

void repair_on_host(const Settlement::Repair& repair);

}  // namespace offramp
