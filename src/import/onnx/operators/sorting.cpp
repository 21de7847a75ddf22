#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_sorting(Importers& /*table*/) {}

}  // namespace offramp::onnx
