#include "backends/reference/kernels.h"

namespace offramp::reference {

void add_selection(Kernels& /*kernels*/) {}

}  // namespace offramp::reference
