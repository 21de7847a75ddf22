#pragma once

#include "import/onnx/importers.h"

namespace offramp::onnx {

void add_linear_attention(Importers& table);

}  // namespace offramp::onnx
