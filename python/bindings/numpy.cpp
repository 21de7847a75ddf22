#include "bindings/numpy.h"

#include "bindings/dlpack.h"
#include "support/error.h"
#include "tensor/dtype.h"
#include "tensor/elements.h"

namespace offramp::python {
namespace {

struct NumPy {
  nb::object array_type;
  std::vector<nb::object> dtypes;  // By DType.
  nb::dict numbers;                // The reverse.

  NumPy() {
    // It teaches NumPy the names of bfloat16 and the narrower types.
    nb::module_::import_("ml_dtypes");
    const nb::module_ numpy = nb::module_::import_("numpy");
    array_type = numpy.attr("ndarray");
    for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
      dtypes.push_back(numpy.attr("dtype")(to_text(static_cast<DType>(number))));
      numbers[dtypes.back()] = number;
    }
  }
};

// An import lets other threads run, so the lock of a static's initialiser could deadlock.
const NumPy& numpy() {
  static const NumPy* instance = nullptr;
  if (instance == nullptr) instance = new NumPy;
  return *instance;
}

/// The type of NumPy's own that carries the bits of `dtype`.
DType carrier_of(DType dtype) {
  if (dtype == DType::BFloat16) return DType::UInt16;
  return bit_width(dtype) < (is_float(dtype) ? 16 : 8) ? DType::UInt8 : dtype;
}

}  // namespace

bool is_numpy_array(nb::handle value) { return is_instance(value, numpy().array_type); }

std::optional<NumPyView> view_of_numpy(nb::handle array) {
  const nb::object dtype = array.attr("dtype");
  const nb::handle number = PyDict_GetItem(numpy().numbers.ptr(), dtype.ptr());
  if (!number) return std::nullopt;
  // With no format asked for, NumPy also gives the buffers of ml_dtypes' types.
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  NumPyView view = {static_cast<DType>(nb::cast<int>(number)),
                    Dims(buffer.shape, buffer.shape + buffer.ndim), buffer.buf,
                    buffer.readonly == 0};
  PyBuffer_Release(&buffer);
  return view;
}

nb::object to_numpy(const Tensor& tensor) {
  const DType carrier = carrier_of(tensor.dtype());
  if (carrier == tensor.dtype()) return to_plain_numpy(tensor);
  const auto whole =
      std::make_shared<Tensor>(bit_width(tensor.dtype()) < 8 ? unpacked(tensor) : tensor);
  return to_plain_numpy({carrier, tensor.shape(), whole->data(), whole->device(), whole})
      .attr("view")(numpy().dtypes[static_cast<int>(tensor.dtype())]);
}

}  // namespace offramp::python
