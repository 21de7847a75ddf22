#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "compiler/model_source.h"

// The private module offramp._core. The public Python API is written in Python, on top of it.

namespace offramp::python {

namespace nb = nanobind;

void bind_tensors(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_tensorrt(nb::module_& module);
void bind_inspection(nb::module_& module);

/// From a path, the bytes of an ONNX model or a `.pt2` archive, or a `_torch.archive.Archive`.
ModelSource to_model_source(nb::handle model);

}  // namespace offramp::python
