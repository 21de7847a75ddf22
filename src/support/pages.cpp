#include "support/pages.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "support/error.h"

namespace offramp {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kHugePage = 2 << 20;
constexpr std::size_t kSmallestMapping = 256 << 10;

std::size_t distance_to_huge_page(const void* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % kHugePage;
}

[[noreturn]] void out_of_memory(std::size_t bytes) {
  fail("out of host memory: {} were needed", byte_size(bytes));
}

}  // namespace

std::shared_ptr<void> allocate_zeros(std::size_t bytes) {
  if (bytes < kSmallestMapping) {
    void* memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
    if (memory == nullptr) out_of_memory(bytes);
    return {std::memset(memory, 0, bytes), std::free};
  }
  const std::size_t room = bytes + kHugePage;
  if (room < bytes) out_of_memory(bytes);
  void* mapping = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) out_of_memory(bytes);
  void* start = static_cast<char*>(mapping) + distance_to_huge_page(mapping);
  prefer_huge_pages(start, bytes);
  return {start, [mapping, room](void*) { munmap(mapping, room); }};
}

bool are_zeros(std::string_view bytes) {
  return bytes.empty() || (bytes[0] == 0 && bytes.starts_with(bytes.substr(1)));
}

void copy_over_zeros(void* to, const void* from, std::size_t bytes) {
  if (!are_zeros({static_cast<const char*>(from), bytes})) std::memcpy(to, from, bytes);
}

void trim_heap() { malloc_trim(0); }

void prefer_huge_pages(void* start, std::size_t bytes) {
  const std::size_t skipped = distance_to_huge_page(start);
  if (bytes < skipped + kHugePage) return;
  madvise(static_cast<char*>(start) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

}  // namespace offramp
