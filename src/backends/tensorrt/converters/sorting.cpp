#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {

void add_sorting(Converters& /*table*/) {}

}  // namespace offramp::tensorrt
