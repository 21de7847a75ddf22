#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/slots.h"
#include "passes/unit_extents.h"
#include "runtime/signature.h"
#include "runtime/work_queue.h"

namespace offramp {

/// Repeats inputs along axes that are 1 in a call, where the model would broadcast them. So the
/// graph can take sizes with two names for one, and the usual call pays nothing.
class Stretcher {
 public:
  /// The inputs as the signature takes them, if that changes any. They last until the next call,
  /// and one on the GPU keeps its address while it keeps its shape.
  std::optional<std::vector<Tensor>> apply(const std::vector<passes::InputAxes>& stretchable,
                                           const Signature& signature,
                                           std::span<const Tensor> given, WorkQueue& queue);

 private:
  Tensor stretched(const Tensor& given, const Dims& shape, std::size_t slot, WorkQueue& queue);

  Slots on_host_;
  std::optional<Slots> on_gpu_;
};

}  // namespace offramp
