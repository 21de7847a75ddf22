#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {

void add_quantization(Converters& /*table*/) {}

}  // namespace offramp::tensorrt
