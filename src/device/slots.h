#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "device/gpu.h"

namespace offramp {

/// The first and the last step that need a value.
struct Lifetime {
  std::size_t first = 0;
  std::size_t last = 0;
};

/// Gives each value a slot, shared only among values whose lifetimes do not meet. The result does
/// not depend on sizes, so one plan serves every shape.
std::vector<std::size_t> assign_slots(const std::vector<Lifetime>& lifetimes);

/// The memory behind numbered slots. Each grows to the largest tensor it has been asked for.
class Slots {
 public:
  /// On the host if `gpu` is null.
  explicit Slots(Gpu* gpu = nullptr) : gpu_(gpu) {}

  /// A view of the slot, valid until the slot next grows. Growing discards its contents.
  Tensor tensor(std::size_t slot, DType dtype, const Dims& shape);

  /// Growing beyond that many bytes in all then throws OutOfMemory.
  void limit_to(std::optional<std::size_t> bytes) { limit_ = bytes; }

  /// Changes whenever a slot moves.
  std::size_t generation() const { return generation_; }

 private:
  Gpu* gpu_;
  std::vector<Tensor> memory_;
  std::optional<std::size_t> limit_;
  std::size_t generation_ = 0;
};

}  // namespace offramp
