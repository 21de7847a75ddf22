#include "provider/gpu_allocator.h"

#include <algorithm>
#include <bit>

#include "device/machine.h"
#include "support/log.h"

namespace offramp::provider {
namespace {

/// To one of eight sizes between powers of two, so that a tensor that grows finds its block again.
std::size_t rounded_up(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / 8, Gpu::kAlignment);
  return std::max(bytes, (bytes + step - 1) / step * step);
}

}  // namespace

Ort::MemoryInfo memory_info_of(const Gpu& gpu) {
  const auto index = static_cast<std::uint32_t>(gpu.properties().index);
  return {"Cuda",          OrtMemoryInfoDeviceType_GPU, kNvidia, index, OrtDeviceMemoryType_DEFAULT,
          /*alignment=*/0, OrtDeviceAllocator};
}

GpuAllocator::GpuAllocator(Gpu& gpu)
    : OrtAllocator{.version = kApiVersion}, gpu_(gpu), info_(memory_info_of(gpu)) {
  Alloc = Reserve = [](OrtAllocator* self, std::size_t bytes) noexcept -> void* {
    try {
      return static_cast<GpuAllocator*>(self)->allocate(bytes);
    } catch (const std::exception& error) {
      // Whoever meets the tensor that has no memory then fails.
      write_log(LogLevel::Error, error.what());
      return nullptr;
    }
  };
  Free = [](OrtAllocator* self, void* address) noexcept {
    static_cast<GpuAllocator*>(self)->free(address);
  };
  Info = [](const OrtAllocator* self) noexcept -> const OrtMemoryInfo* {
    return static_cast<const GpuAllocator*>(self)->info_;
  };
}

void* GpuAllocator::allocate(std::size_t bytes) {
  bytes = rounded_up(bytes);
  const std::scoped_lock lock(mutex_);
  std::list<Block> taken;
  if (const auto idle = std::ranges::find(idle_, bytes, &Block::bytes); idle != idle_.end()) {
    taken.splice(taken.end(), idle_, idle);
    idle_bytes_ -= bytes;
  } else {
    taken.push_back({allocate_anew(bytes), bytes});
  }
  void* address = taken.front().memory.get();
  lent_[address] = std::move(taken);
  lent_bytes_ += bytes;
  most_lent_ = std::max(most_lent_, lent_bytes_);
  return address;
}

std::shared_ptr<void> GpuAllocator::allocate_anew(std::size_t bytes) {
  shrink_to(most_lent_);
  try {
    return gpu_.allocate(bytes);
  } catch (const OutOfMemory&) {
    shrink_to(0);
    return gpu_.allocate(bytes);
  }
}

void GpuAllocator::shrink_to(std::size_t bytes) {
  for (; idle_bytes_ > bytes; idle_.pop_back()) idle_bytes_ -= idle_.back().bytes;
}

void GpuAllocator::free(void* address) {
  const std::scoped_lock lock(mutex_);
  const auto lent = lent_.extract(address);
  if (!lent) return;
  const std::size_t bytes = lent.mapped().front().bytes;
  lent_bytes_ -= bytes;
  idle_bytes_ += bytes;
  idle_.splice(idle_.begin(), lent.mapped());
}

}  // namespace offramp::provider
