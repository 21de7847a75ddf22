#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_microsoft(Importers& /*table*/) {}

}  // namespace offramp::onnx
