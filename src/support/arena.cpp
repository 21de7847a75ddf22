#include "support/arena.h"

#include <algorithm>
#include <utility>

namespace offramp {

void* Arena::do_allocate(std::size_t bytes, std::size_t alignment) {
  if (std::align(alignment, bytes, next_, left_) == nullptr) {
    constexpr std::size_t kFirstBlock = 2048;
    constexpr std::size_t kDoublings = 5;
    left_ = std::max(bytes + alignment, kFirstBlock << std::min(blocks_.size(), kDoublings));
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    next_ = blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(left_)).get();
    std::align(alignment, bytes, next_, left_);
  }
  left_ -= bytes;
  return std::exchange(next_, static_cast<std::byte*>(next_) + bytes);
}

}  // namespace offramp
