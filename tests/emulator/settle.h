#pragma once

#include <cstring>

#include "device/settlement.h"

namespace offramp::emulator {

/// Does at once what a GPU does with a settlement, where its memory is the host's.
inline void settle(const Settlement& settlement) {
  const std::int32_t earlier = settlement.stop != nullptr ? *settlement.stop : 0;
  const std::int32_t code = earlier != 0 ? -earlier : *settlement.verdict;
  if (code == 0 || code == Settlement::kDoubt) return;
  if (settlement.stop != nullptr && earlier == 0) {
    *settlement.stop = *settlement.stop_for_host = code;
  }
  if (*settlement.status == 0) *settlement.status = code;
  for (const auto& [to, from, bytes, fill] : settlement.repairs) {
    from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, static_cast<int>(fill), bytes);
  }
}

}  // namespace offramp::emulator
