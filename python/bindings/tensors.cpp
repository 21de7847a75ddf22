#include "bindings/arrays.h"
#include "bindings/dlpack.h"
#include "bindings/numpy.h"
#include "bindings/python_lock.h"
#include "tensor/dtype.h"

namespace offramp::python {

void bind_tensors(nb::module_& module) {
  // A copy from a GPU waits for the default stream.
  const auto of = [](nb::handle value) { return to_tensor(value, {}, [] { return nullptr; }); };
  nb::class_<Tensor>(module, "Tensor")
      .def_static("of", of, nb::arg("value").none())
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_text(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("address", [](const Tensor& tensor) { return address(tensor.data()); })
      .def_prop_ro("on_gpu", [](const Tensor& tensor) { return tensor.device() == Device::Gpu; })
      .def("numpy", to_numpy)
      .def("dlpack", to_dlpack);
  module.def("convert_named", [](std::string_view role, nb::handle values, nb::handle convert) {
    return convert_named(role, values, [&](nb::handle x) { return nb::cast<Tensor>(convert(x)); });
  });
}

}  // namespace offramp::python
