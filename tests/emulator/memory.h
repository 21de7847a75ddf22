#pragma once

#include <cstddef>
#include <map>
#include <mutex>

namespace offramp::emulator {

/// Every byte of memory that nobody has written. Floats read as NaN.
inline constexpr int kPoison = 0xff;

/// The emulated GPU's memory. Each allocation lies between pages that cannot be touched.
class Memory {
 public:
  void* allocate(std::size_t bytes);
  void release(void* address);

  /// Whether the range lies within one allocation.
  bool holds(const void* address, std::size_t bytes = 0);

  /// Whether the gaps between the allocation around `address` and those pages are unwritten.
  bool is_intact(const void* address);

 private:
  struct Allocation {
    char* pages;
    char* begin;
    char* end;
    char* pages_end;
  };

  const Allocation* find(const void* address) const;

  std::mutex mutex_;
  std::map<const void*, Allocation> allocations_;
};

}  // namespace offramp::emulator
