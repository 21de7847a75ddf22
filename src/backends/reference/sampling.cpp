#include "backends/reference/kernels.h"

namespace offramp::reference {

void add_sampling(Kernels& /*kernels*/) {}

}  // namespace offramp::reference
