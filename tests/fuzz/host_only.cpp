// Stands in for the GPU and for OpenMP, which no parser needs.

#include "device/gpu.h"
#include "support/parallel.h"

namespace offramp {

Tensor allocate_tensor(DType dtype, const Dims& shape, Gpu* /*gpu*/) { return {dtype, shape}; }

void parallel_for(std::int64_t count, std::int64_t /*cost*/,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (count > 0) body(0, count);
}

}  // namespace offramp
