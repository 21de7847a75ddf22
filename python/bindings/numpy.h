#pragma once

#include "bindings/bindings.h"

namespace offramp::python {

bool is_numpy_array(nb::handle value);

/// The memory of a NumPy array, which has a byte for each element of a narrower type.
struct NumPyView {
  DType dtype = DType::Float32;
  Dims shape;
  void* data = nullptr;
  bool is_writable = false;
};

/// Nothing unless it is contiguous, and of one of Offramp's types in this machine's byte order.
std::optional<NumPyView> view_of_numpy(nb::handle array);

/// Shares a host tensor's memory, unless its elements are narrower than a byte.
nb::object to_numpy(const Tensor& tensor);

}  // namespace offramp::python
