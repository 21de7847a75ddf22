#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_attention(Importers& /*table*/) {}

}  // namespace offramp::onnx
