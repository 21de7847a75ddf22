#pragma once

#include <algorithm>
#include <cstdint>

namespace offramp {

/// Decides whether to read one GPU input where it lies. That spares a copy of an input that stays
/// put, as a weight does. But a CUDA graph must be captured again each time such an input moves, so
/// with each move it must stay for longer to be trusted again.
class InputHistory {
 public:
  /// To be told of every call.
  bool is_steady_at(const void* address) {
    if (address_ != nullptr && address != address_) {
      if (calls_ > patience_) patience_ = std::max(kFirstPatience, patience_ * kGrowth);
      calls_ = 0;
    }
    address_ = address;
    return ++calls_ > patience_;
  }

 private:
  static constexpr std::uint64_t kFirstPatience = 16;
  static constexpr std::uint64_t kGrowth = 16;

  const void* address_ = nullptr;
  std::uint64_t calls_ = 0;  // In a row at that address.
  std::uint64_t patience_ = 0;
};

}  // namespace offramp
