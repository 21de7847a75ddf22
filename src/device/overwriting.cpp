#include "device/overwriting.h"

#include <cstring>

#include "device/settlement.h"

namespace offramp {

void overwrite_on_host(const Overwriting& overwriting) {
  const auto& [table, table_rows, row_bytes, count, rows, updates, replaced, places] = overwriting;
  for (std::uint64_t index = 0; index < count; ++index) {
    const auto row = static_cast<std::uint64_t>(rows[index]);
    places[index] = row < table_rows ? rows[index] : -1;
    if (row >= table_rows) continue;
    std::memcpy(static_cast<std::byte*>(replaced) + index * row_bytes,
                static_cast<const std::byte*>(table) + row * row_bytes, row_bytes);
  }
  repair_on_host({table, updates, count * row_bytes, places, row_bytes});
}

}  // namespace offramp
