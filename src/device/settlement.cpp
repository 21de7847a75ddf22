#include "device/settlement.h"

#include <algorithm>

namespace offramp {

void repair_on_host(const Settlement::Repair& repair) {
  auto* to = static_cast<std::uint8_t*>(repair.to);
  const auto* from = static_cast<const std::uint8_t*>(repair.from);
  if (from == nullptr) {
    std::fill_n(to, repair.bytes, repair.fill);
  } else if (repair.rows == nullptr) {
    std::copy_n(from, repair.bytes, to);
  } else {
    const std::int64_t* row = repair.rows;
    for (std::uint64_t done = 0; done < repair.bytes; done += repair.row_bytes, ++row) {
      if (*row >= 0) std::copy_n(from + done, repair.row_bytes, to + *row * repair.row_bytes);
    }
  }
}

}  // namespace offramp
