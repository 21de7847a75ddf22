#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "device/gpu.h"
#include "support/error.h"

namespace offramp::emulator {
namespace {

constexpr std::size_t kGuard = std::size_t{1} << 24;

// Huge or NaN as a float, and not what copying poison would write.
constexpr char kCanary = 0x7f;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

void* Memory::allocate(std::size_t bytes) {
  const std::size_t aligned = round_up(std::max<std::size_t>(bytes, 1), Gpu::kAlignment);
  const std::size_t size = round_up(aligned, sysconf(_SC_PAGESIZE));
  void* mapping = mmap(nullptr, size + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* pages = static_cast<char*>(mapping) + kGuard;
  require(mapping != MAP_FAILED && mprotect(pages, size, PROT_READ | PROT_WRITE) == 0,
          "cannot allocate {} on the GPU", byte_size(bytes));
  char* begin = pages + size - aligned;
  std::fill(pages, begin, kCanary);
  std::memset(begin, kPoison, bytes);
  std::fill(begin + bytes, pages + size, kCanary);
  const std::scoped_lock lock(mutex_);
  allocations_[begin] = {pages, begin, begin + bytes, pages + size};
  return begin;
}

void Memory::release(void* address) {
  const std::scoped_lock lock(mutex_);
  const Allocation allocation = allocations_.extract(address).mapped();
  munmap(allocation.pages - kGuard, allocation.pages_end - allocation.pages + 2 * kGuard);
}

const Memory::Allocation* Memory::find(const void* address) const {
  auto next = allocations_.upper_bound(address);
  if (next == allocations_.begin()) return nullptr;
  const Allocation& allocation = (--next)->second;
  return address <= allocation.end ? &allocation : nullptr;
}

bool Memory::holds(const void* address, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const Allocation* allocation = find(address);
  return allocation != nullptr && static_cast<const char*>(address) + bytes <= allocation->end;
}

bool Memory::is_intact(const void* address) {
  const std::scoped_lock lock(mutex_);
  const Allocation& allocation = *find(address);
  const auto is_canary = [](char byte) { return byte == kCanary; };
  return std::all_of(allocation.pages, allocation.begin, is_canary) &&
         std::all_of(allocation.end, allocation.pages_end, is_canary);
}

}  // namespace offramp::emulator
