#include "backends/reference/kernels.h"

namespace offramp::reference {

void add_sorting(Kernels& /*kernels*/) {}

}  // namespace offramp::reference
