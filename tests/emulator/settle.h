#pragma once

#include <algorithm>

#include "device/settlement.h"

namespace offramp::emulator {

inline void repair(const Settlement& settlement) {
  std::ranges::for_each(settlement.repairs, repair_on_host);
}

/// Does at once what a GPU does with a settlement, where its memory is the host's.
inline void settle(const Settlement& settlement) {
  if (settlement.verdict == nullptr) return repair(settlement);
  const std::int32_t earlier = settlement.stop != nullptr ? *settlement.stop : 0;
  const std::int32_t code = earlier != 0 ? -earlier : *settlement.verdict;
  if (code == 0 || code == Settlement::kDoubt) return;
  if (settlement.stop != nullptr && earlier == 0) {
    *settlement.stop = *settlement.stop_for_host = code;
  }
  if (*settlement.status == 0) *settlement.status = code;
  repair(settlement);
}

}  // namespace offramp::emulator
