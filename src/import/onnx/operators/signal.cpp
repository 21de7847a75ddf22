#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_signal(Importers& /*table*/) {}

}  // namespace offramp::onnx
