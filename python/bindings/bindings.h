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
#include "offramp/offramp.h"

// The private module offramp._core. The public Python API is written in Python, on top of it.

namespace offramp::python {

namespace nb = nanobind;

void bind_tensors(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_conventions(nb::module_& module);
void bind_graph_calls(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_tensorrt(nb::module_& module);
void bind_generators(nb::module_& module);
void bind_inspection(nb::module_& module);
void bind_decoders(nb::module_& module);

inline std::string class_name(nb::handle value) {
  return nb::cast<std::string>(value.type().attr("__name__"));
}

/// Unlike `nb::isinstance`, this runs no Python.
inline bool is_instance(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr()));
}

inline bool is_mapping(nb::handle value) {
  return PyDict_Check(value.ptr()) ||
         nb::isinstance(value, nb::module_::import_("collections.abc").attr("Mapping"));
}

/// From a path, the bytes of an ONNX model or a `.pt2` archive, or a `_torch.archive.Archive`.
ModelSource to_model_source(nb::handle model);

/// `batches`, unless it is None, is an iterator over lists of named tensors. The caller's reference
/// must outlive the options.
Options to_options(const std::string& json, nb::handle batches);

}  // namespace offramp::python
