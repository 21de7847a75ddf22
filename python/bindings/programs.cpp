#include <nanobind/stl/map.h>

#include "bindings/call.h"
#include "bindings/python_lock.h"
#include "compiler/compiled_model.h"
#include "compiler/extensions.h"
#include "compiler/options/options.h"

namespace offramp::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Long = nb::call_guard<Interruptible>;
using Handle = std::optional<std::uintptr_t>;
using GivenFunctions = std::map<std::string, functions::Function>;

std::optional<Stream> to_stream(Handle handle) {
  return handle ? std::optional(to_pointer(*handle)) : std::nullopt;
}

functions::Functions shared(const GivenFunctions& given) {
  functions::Functions result;
  for (const auto& [name, function] : given) {
    result[name] = std::make_shared<const functions::Function>(function);
  }
  return result;
}

/// `example`, unless it is None, gives a list of named tensors. It must outlive the result.
std::function<NamedTensors()> to_example(nb::handle example) {
  if (example.is_none()) return nullptr;
  return [example] { return in_python([&] { return nb::cast<NamedTensors>(example()); }); };
}

std::shared_ptr<CompiledModel> compile_model(nb::handle model, const std::string& json,
                                             const GivenFunctions& functions, nb::handle batches,
                                             nb::handle example) {
  const ModelSource source = to_model_source(model);
  const Options options = to_options(json, batches);
  const Interruptible unlocked;
  return CompiledModel::compile(source, options, shared(functions), to_example(example));
}

Report explain_placement(nb::handle model, const std::string& json, const GivenFunctions& functions,
                         nb::handle batches, nb::handle example) {
  const ModelSource source = to_model_source(model);
  const Options options = to_options(json, batches);
  const Interruptible unlocked;
  return CompiledModel::explain(source, options, shared(functions), to_example(example));
}

void write_calibration(const std::filesystem::path& table, nb::handle model,
                       const std::string& json, const GivenFunctions& functions,
                       nb::handle batches) {
  const ModelSource source = to_model_source(model);
  const Options options = for_calibrating(to_options(json, batches));
  const Interruptible unlocked;
  save(calibrate(import_model(source, options, find_extension), options, shared(functions)), table);
}

void refit_from(CompiledModel& self, nb::handle model) {
  const ModelSource source = to_model_source(model);
  const Interruptible unlocked;
  self.refit(source);
}

void add_alternative(CompiledModel& self,
                     const std::vector<std::pair<std::size_t, std::size_t>>& at_one,
                     nb::handle model, const GivenFunctions& functions) {
  const ModelSource source = to_model_source(model);
  passes::InputAxes axes;
  for (const auto& [input, axis] : at_one) axes.push_back({input, axis});
  const Interruptible unlocked;
  self.add_alternative(source, axes, shared(functions));
}

void wait_for_this_thread(CompiledModel& self) { self.borrow_executor()->wait(); }

}  // namespace

Options to_options(const std::string& json, nb::handle batches) {
  Options options = parse_options(json);
  if (batches.is_none()) return options;
  options.samples.batches = [batches](const Samples::Visitor& visit) {
    const auto next = [&] {
      const nb::object batch = nb::module_::import_("builtins").attr("next")(batches, nb::none());
      return nb::cast<std::optional<NamedTensors>>(batch);
    };
    while (const std::optional<NamedTensors> batch = in_python(next)) visit(*batch);
  };
  return options;
}

ModelSource to_model_source(nb::handle model) {
  if (nb::isinstance<nb::tuple>(model)) {
    torch::LentArchive archive = {std::get<Bytes>(to_model_source(model[0]))};
    for (const auto [name, storage] : nb::cast<nb::dict>(model[1])) {
      archive.storages[nb::cast<std::string>(name)] = {
          DType::UInt8,
          {nb::cast<std::int64_t>(storage.attr("nbytes")())},
          to_pointer(nb::cast<std::uintptr_t>(storage.attr("data_ptr")())),
          nb::cast<bool>(storage.attr("is_cuda")) ? Device::Gpu : Device::Host};
    }
    return archive;
  }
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
      .def("to_html", &Report::to_html)
      .def("summary", &Report::summary);

  nb::class_<HeldExecutor> executor(module, "Executor");
  executor.def(
              "run_bound", [](HeldExecutor& self) { self->run_bound(); }, Unlocked())
      .def("wait", [](HeldExecutor& self) { self->wait(); }, Unlocked());
  bind_states(executor);

  nb::class_<CompiledModel>(module, "Model")
      .def("inputs", &CompiledModel::inputs, Unlocked())
      .def("outputs", &CompiledModel::outputs, Unlocked())
      .def("convention", &CompiledModel::convention)
      .def("report", &CompiledModel::report, Unlocked())
      .def("running_report", &CompiledModel::running_report, Long())
      .def("refit", nb::overload_cast<const NamedTensors&>(&CompiledModel::refit), Long())
      .def("refit_from", refit_from)
      .def("add_alternative", add_alternative)
      .def("save", &CompiledModel::save, Unlocked())
      .def("export_plan", &CompiledModel::export_plan, Unlocked())
      .def("wait", wait_for_this_thread, Unlocked())
      .def(
          "create_executor",
          [](CompiledModel& self, Handle stream) {
            return HeldExecutor{self.create_executor(to_stream(stream)), !stream};
          },
          nb::arg("stream").none(), Long());

  const auto functions = nb::arg("functions") = nb::dict();
  const auto batches = nb::arg("batches") = nb::none();
  const auto example = nb::arg("example") = nb::none();
  module.def("compile", compile_model, nb::arg("model"), nb::arg("options"), functions, batches,
             example);
  module.def("explain", explain_placement, nb::arg("model"), nb::arg("options"), functions, batches,
             example);
  module.def("calibrate", write_calibration, nb::arg("table"), nb::arg("model"), nb::arg("options"),
             functions, batches);
  module.def(
      "check_options",
      [](const std::string& json, nb::handle given) { validate(to_options(json, given)); },
      nb::arg("options"), batches);
  module.def(
      "load",
      [](const std::filesystem::path& path, const std::string& json) {
        return CompiledModel::load(path, parse_options(json));
      },
      Long());
}

}  // namespace offramp::python
