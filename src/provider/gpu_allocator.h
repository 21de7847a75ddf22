#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "device/gpu.h"
#include "provider/ort.h"

namespace offramp::provider {

/// The GPU memory of ONNX Runtime's tensors. The driver is slow to give it and waits to take it
/// back, so blocks are used again, and a run that repeats meets the same addresses. Before it asks
/// for more, it gives up what lies idle beyond the most that was ever in use.
class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(Gpu& gpu);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };

  void* allocate(std::size_t bytes);
  void free(void* address);
  std::shared_ptr<void> allocate_anew(std::size_t bytes);
  void shrink_to(std::size_t bytes);

  Gpu& gpu_;
  Ort::MemoryInfo info_;

  std::mutex mutex_;       // Guards what follows.
  std::list<Block> idle_;  // The most recently freed first.
  std::unordered_map<void*, std::list<Block>>
      lent_;  // One each, so that to free allocates nothing.
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t most_lent_ = 0;
};

/// It equals the CUDA provider's, so that what is bound as "cuda" needs no copy.
Ort::MemoryInfo memory_info_of(const Gpu& gpu);

}  // namespace offramp::provider
