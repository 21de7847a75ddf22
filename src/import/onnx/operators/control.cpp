#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_control(Importers& /*table*/) {}

}  // namespace offramp::onnx
