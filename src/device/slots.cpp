#include "device/slots.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "device/machine.h"
#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp {

std::vector<std::size_t> assign_slots(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t value) { return lifetimes[value].first; });

  std::vector<std::size_t> slots(lifetimes.size());
  std::multimap<std::size_t, std::size_t> busy_until;
  for (const std::size_t value : order) {
    // Of the free slots, the one freed last is the likeliest to be in a cache.
    auto free = busy_until.lower_bound(lifetimes[value].first);
    if (free == busy_until.begin()) {
      slots[value] = busy_until.size();
    } else {
      slots[value] = (--free)->second;
      busy_until.erase(free);
    }
    busy_until.emplace(lifetimes[value].last, slots[value]);
  }
  return slots;
}

Tensor Slots::tensor(std::size_t slot, DType dtype, const Dims& shape) {
  if (slot >= memory_.size()) memory_.resize(slot + 1);
  Tensor& memory = memory_[slot];
  const std::size_t needed = byte_count(dtype, shape);
  if (memory.data() == nullptr || memory.byte_count() < needed) {
    // Room to spare, so that sizes that creep upwards seldom move it.
    const std::size_t roomy = std::max(needed, memory.byte_count() * 3 / 2);
    const auto allocate = [&](std::size_t bytes) {
      const auto add = [](std::size_t sum, const Tensor& held) { return sum + held.byte_count(); };
      if (limit_ && std::accumulate(memory_.begin(), memory_.end(), bytes, add) > *limit_) {
        fail<OutOfMemory>("more than {} of memory is needed", byte_size(*limit_));
      }
      memory = allocate_tensor(DType::UInt8, {static_cast<std::int64_t>(bytes)}, gpu_);
    };
    ++generation_;
    memory = {};
    try {
      allocate(roomy);
    } catch (const OutOfMemory&) {
      allocate(needed);
    }
  }
  return {dtype, shape, memory.data(), memory.device()};
}

}  // namespace offramp
