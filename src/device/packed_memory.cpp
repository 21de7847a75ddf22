#include "device/packed_memory.h"

namespace offramp {
namespace {

constexpr std::size_t kSmallestPacked = 256 << 10;  // The driver itself packs what is smaller.
constexpr std::size_t kFullAllocation = 32 << 20;

}  // namespace

std::vector<std::shared_ptr<void>> allocate_packed(Gpu& gpu, std::span<const std::size_t> sizes) {
  std::vector<std::shared_ptr<void>> parts(sizes.size());
  std::vector<std::pair<std::size_t, std::size_t>> waiting;  // The index and the offset of each.
  std::size_t end = 0;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    if (sizes[index] < kSmallestPacked || sizes[index] >= kFullAllocation) {
      parts[index] = gpu.allocate(sizes[index]);
    } else {
      end += -end % Gpu::kAlignment;
      waiting.emplace_back(index, end);
      end += sizes[index];
    }
    if (waiting.empty() || (end < kFullAllocation && index + 1 < sizes.size())) continue;
    const std::shared_ptr<void> whole = gpu.allocate(std::exchange(end, 0));
    for (const auto& [part, offset] : std::exchange(waiting, {})) {
      parts[part] = {whole, static_cast<std::byte*>(whole.get()) + offset};
    }
  }
  return parts;
}

}  // namespace offramp
