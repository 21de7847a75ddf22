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

}  // namespace offramp
