#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <vector>

namespace offramp {

/// Memory for many small things that die together. They lie in the order in which they were made,
/// so a walk over them streams, and they leave no holes in the heap. One thread may use it at a
/// time.
///
/// The blocks of `std::pmr::monotonic_buffer_resource` grow without end, and the large ones are
/// mapped and faulted in afresh each time.
class Arena final : public std::pmr::memory_resource {
 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* /*start*/, std::size_t /*bytes*/, std::size_t /*alignment*/) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::vector<std::unique_ptr<std::byte[]>> blocks_;  // NOLINT(*-avoid-c-arrays)
  void* next_ = nullptr;
  std::size_t left_ = 0;
};

/// Takes from the heap, unless it is given an arena. A container's copy is on the heap again.
///
/// `std::pmr::polymorphic_allocator` converts from 0, which would make `Shape(rank, 0)` ambiguous.
template <class T>
struct ArenaAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  Arena* arena = nullptr;

  ArenaAllocator() = default;
  explicit ArenaAllocator(Arena& given) : arena(&given) {}
  template <class Other>
  explicit ArenaAllocator(const ArenaAllocator<Other>& other) : arena(other.arena) {}

  T* allocate(std::size_t count) {
    if (arena == nullptr) return std::allocator<T>().allocate(count);
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    return static_cast<T*>(arena->allocate(count * sizeof(T), alignof(T)));
  }

  void deallocate(T* start, std::size_t count) {
    if (arena == nullptr) std::allocator<T>().deallocate(start, count);
  }

  ArenaAllocator select_on_container_copy_construction() const { return {}; }
  bool operator==(const ArenaAllocator&) const = default;
};

/// A vector that a graph can keep in its arena, beside the node or the value that has it.
template <class T>
using ArenaVector = std::vector<T, ArenaAllocator<T>>;

}  // namespace offramp
