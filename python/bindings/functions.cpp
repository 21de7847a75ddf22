// Python functions that run nodes: users' kernels, and PyTorch.

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "bindings/python_lock.h"
#include "compiler/extensions.h"

namespace offramp::python {
namespace {

Device device_of(bool on_gpu) { return on_gpu ? Device::Gpu : Device::Host; }

/// As `in_python`, but it names the exception, which may come from anywhere.
template <class Function>
void call_out(const Function& function) {
  in_python([&] {
    try {
      function();
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) throw;
      fail("{}: {}", nb::type_name(error.type()).c_str(), nb::str(error.value()).c_str());
    }
  });
}

void register_python_kernel(const std::string& op, bool on_gpu, nb::object kernel) {
  register_kernel(op, device_of(on_gpu),
                  [held = std::make_shared<Held>(std::move(kernel))](const KernelCall& call) {
                    call_out([&] {
                      (**held)(call.inputs, call.outputs, address(call.stream), call.attributes);
                    });
                  });
}

void construct(functions::Function* self, std::string reason, bool on_gpu, nb::object runner) {
  const auto body = [on_gpu, held = std::make_shared<Held>(std::move(runner))](
                        const functions::Invocation& call) {
    call_out([&] {
      const auto output = [&](std::size_t index, const Dims& shape) {
        return call.output(index, shape);
      };
      const auto stream = on_gpu ? std::optional(address(call.stream)) : std::nullopt;
      (**held)(call.inputs, call.attributes, stream, nb::cpp_function(output));
    });
  };
  new (self) functions::Function{functions::kPyTorch, device_of(on_gpu), std::move(reason), body};
}

}  // namespace

void bind_functions(nb::module_& module) {
  nb::class_<functions::Function>(module, "Function").def("__init__", construct);
  module.def("register_kernel", register_python_kernel);
  module.def("check_operator_name", check_operator_name);
  module.def("has_extension", has_extension);
}

}  // namespace offramp::python
