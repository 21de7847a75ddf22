#pragma once

#include <cstdint>

namespace offramp {

/// Replaces some rows of a table where it lies, and keeps what it takes to put them back.
struct Overwriting {
  void* table = nullptr;
  std::uint64_t table_rows = 0;
  std::uint64_t row_bytes = 0;

  std::uint64_t count = 0;             ///< Of each of the following.
  const std::int64_t* rows = nullptr;  ///< One that is not in the table is left out.
  const void* updates = nullptr;
  void* replaced = nullptr;        ///< Gets the rows as they were before any update.
  std::int64_t* places = nullptr;  ///< Gets `rows`, with -1 for those left out.
};

void overwrite_on_host(const Overwriting& overwriting);

}  // namespace offramp
