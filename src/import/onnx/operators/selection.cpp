#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_selection(Importers& /*table*/) {}

}  // namespace offramp::onnx
