#pragma once

#include <span>
#include <vector>

#include "device/gpu.h"

// Copies of many bytes, such as all of a model's weights. Each returns when it is done.

namespace offramp {

struct Transfer {
  Tensor to;
  Tensor from;
};

/// From the host to `gpu`.
void upload(Gpu& gpu, std::span<const Transfer> transfers);

/// Copies on the host of tensors that lie anywhere. Long runs of zeros take no room.
/// Work that writes to them must be done, or be on the default stream.
std::vector<Tensor> snapshots_of(std::span<const Tensor> tensors);

}  // namespace offramp
