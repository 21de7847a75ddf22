#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_sampling(Importers& /*table*/) {}

}  // namespace offramp::onnx
