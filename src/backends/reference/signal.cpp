#include "backends/reference/kernels.h"

namespace offramp::reference {

void add_signal(Kernels& /*kernels*/) {}

}  // namespace offramp::reference
