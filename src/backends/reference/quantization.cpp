#include "backends/reference/kernels.h"

namespace offramp::reference {

void add_quantization(Kernels& /*kernels*/) {}

}  // namespace offramp::reference
