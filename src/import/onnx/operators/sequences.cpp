#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_sequences(Importers& /*table*/) {}

}  // namespace offramp::onnx
