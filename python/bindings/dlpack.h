#pragma once

#include <nanobind/ndarray.h>

#include <span>

#include "bindings/bindings.h"

namespace offramp::python {

using DlTensor = nb::dlpack::dltensor;

/// Nothing for a type or a device that Offramp does not have.
std::optional<DType> dtype_of(nb::dlpack::dtype given);
std::optional<Device> device_of(int dlpack_type);

/// The tensor's own memory with its axes in `order`, or in their own if that is empty. False if
/// that is not row-major. `result` has no owner, and is written only if it differs.
bool view_into(Tensor& result, const DlTensor& tensor, std::span<const int> order = {});

/// Shares the memory in a capsule of DLPack's, and keeps it alive. Nothing unless it is row-major.
std::optional<Tensor> from_dlpack(nb::handle capsule);

/// An object that has `__dlpack__`, and keeps the tensor alive.
nb::object to_dlpack(const Tensor& tensor);

/// As an array of NumPy's. It must be on the host, and of a type that NumPy itself has.
nb::object to_plain_numpy(const Tensor& tensor);

}  // namespace offramp::python
