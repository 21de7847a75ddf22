#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_loss(Importers& /*table*/) {}

}  // namespace offramp::onnx
