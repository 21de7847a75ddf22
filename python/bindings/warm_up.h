#pragma once

#include "compiler/compiled_model.h"

namespace offramp::python {

/// Does now what Python's side of a program's first calls would else have to: it imports, looks up,
/// and has PyTorch's allocator get from CUDA the memory that the results will take.
void warm_up(CompiledModel& model);

}  // namespace offramp::python
