// A context's state, by name.

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "bindings/numpy.h"

namespace offramp::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

nb::object read_state(HeldExecutor& self, const std::string& name) {
  const auto copy = [&] {
    const nb::gil_scoped_release unlocked;
    return self->state(name, Device::Host);
  };
  return to_numpy(copy());
}

void write_state(HeldExecutor& self, const Port& state, nb::handle value) {
  Tensor tensor;
  try {
    tensor = to_tensor(value, state.dtype, [&] { return self->stream(); });
  } catch (...) {
    blame("the value for state", state.name);
  }
  const nb::gil_scoped_release unlocked;
  self->set_state(state.name, tensor);
}

void reset_rows(HeldExecutor& self, const Dims& rows, const std::vector<std::string>& names) {
  self->reset(rows, names);
}

}  // namespace

void bind_states(nb::class_<HeldExecutor>& executor) {
  executor.def("states", [](HeldExecutor& self) { return self->states(); })
      .def("read_state", read_state)
      .def("write_state", write_state, nb::arg("state"), nb::arg("value").none())
      .def(
          "reset", [](HeldExecutor& self) { self->reset(); }, Unlocked())
      .def("reset_rows", reset_rows, Unlocked());
}

}  // namespace offramp::python
