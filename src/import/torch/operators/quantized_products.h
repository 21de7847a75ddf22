#pragma once

#include "import/torch/importers.h"

namespace offramp::torch {

void add_quantized_products(Importers& table);

}  // namespace offramp::torch
