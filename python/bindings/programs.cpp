#include "bindings/bindings.h"
#include "compiler/compiled_model.h"
#include "compiler/options.h"

namespace offramp::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

std::shared_ptr<CompiledModel> compile_model(nb::handle model, const std::string& json) {
  const ModelSource source = to_model_source(model);
  const Options options = parse_options(json);
  const nb::gil_scoped_release unlocked;
  return CompiledModel::compile(import_model(source, options), options);
}

Report explain_placement(nb::handle model, const std::string& json) {
  const ModelSource source = to_model_source(model);
  const nb::gil_scoped_release unlocked;
  return explain_model(source, parse_options(json));
}

std::shared_ptr<Executor> create_executor(CompiledModel& model,
                                          std::optional<std::uintptr_t> stream) {
  if (!stream) return model.create_executor(std::nullopt);
  return model.create_executor(
      reinterpret_cast<Stream>(*stream));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

ModelSource to_model_source(nb::handle model) {
  if (!nb::isinstance<nb::bytes>(model)) return nb::cast<std::filesystem::path>(model);
  // The caller's reference keeps the bytes alive for the whole import.
  const auto bytes = nb::borrow<nb::bytes>(model);
  return Bytes({bytes.c_str(), bytes.size()}, nullptr);
}

void bind_programs(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return to_text(port.dtype); })
      .def_ro("shape", &Port::shape)
      .def_ro("sizes", &Port::sizes);

  nb::class_<Report>(module, "Report")
      .def("to_json", &Report::to_json)
      .def("summary", &Report::summary);

  nb::class_<Executor>(module, "Executor")
      .def("run", &Executor::run, Unlocked())
      .def("bind", &Executor::bind, Unlocked())
      .def("run_bound", &Executor::run_bound, Unlocked())
      .def("reset", &Executor::reset, Unlocked())
      .def("stream",
           [](Executor& self) { return reinterpret_cast<std::uintptr_t>(self.stream()); });

  nb::class_<CompiledModel>(module, "Model")
      .def("inputs", [](const CompiledModel& self) { return Signature(self.graph()).inputs(); })
      .def("outputs", [](const CompiledModel& self) { return Signature(self.graph()).outputs(); })
      .def("report", &CompiledModel::report, Unlocked())
      .def("running_report", &CompiledModel::running_report, Unlocked())
      .def("save", &CompiledModel::save, Unlocked())
      .def("create_executor", create_executor, nb::arg("stream").none(), Unlocked())
      .def("borrow_executor", &CompiledModel::borrow_executor, Unlocked());

  module.def("compile", compile_model);
  module.def("explain", explain_placement);
  module.def(
      "load",
      [](const std::filesystem::path& path, const std::string& json) {
        return CompiledModel::load(path, parse_options(json));
      },
      Unlocked());
}

}  // namespace offramp::python
