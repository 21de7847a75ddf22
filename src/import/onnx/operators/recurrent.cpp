#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_recurrent(Importers& /*table*/) {}

}  // namespace offramp::onnx
