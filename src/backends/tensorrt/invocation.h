#pragma once

#include <span>

#include "backends/tensorrt/driver.h"
#include "backends/tensorrt/net.h"

// Running an engine on tensors.

namespace offramp::tensorrt {

/// Returns the bytes of scratch memory that a run with these sizes needs.
std::int64_t set_sizes(Execution& execution, const Conversion& conversion, const Bindings& sizes,
                       std::span<const Tensor> outputs);

void enqueue(Execution& execution, const Conversion& conversion, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs, const Tensor& scratch, Stream stream);

/// Runs an engine on zeros. Some that build fail only when they run, or never write an output that
/// TensorRT has found equal to another. This fails for those, before a caller depends on them.
void try_out(Execution& execution, const Conversion& conversion, const Graph& region,
             const Bindings& sizes, Gpu& gpu);

}  // namespace offramp::tensorrt
