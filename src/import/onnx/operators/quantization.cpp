#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_quantization(Importers& /*table*/) {}

}  // namespace offramp::onnx
