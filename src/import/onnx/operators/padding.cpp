#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_padding(Importers& /*table*/) {}

}  // namespace offramp::onnx
