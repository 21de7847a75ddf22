#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {

void add_sampling(Converters& /*table*/) {}

}  // namespace offramp::tensorrt
