// The Driver interface on the Python classes in offramp._tensorrt.

#include "backends/tensorrt/builder_process.h"
#include "backends/tensorrt/driver.h"
#include "backends/tensorrt/messages.h"
#include "bindings/python_lock.h"
#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp::python {
namespace {

using tensorrt::Driver;

/// Valid only during the call that it is given to.
nb::object view_of(const Bytes& bytes) {
  return nb::steal(PyMemoryView_FromMemory(const_cast<char*>(bytes.size() > 0 ? bytes.data() : ""),
                                           std::ssize(bytes.view()), PyBUF_READ));
}

Bytes copy_of(nb::handle buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> releaser(&view, PyBuffer_Release);
  return Bytes(std::string(static_cast<const char*>(view.buf), view.len));
}

class PythonExecution final : public tensorrt::Execution {
 public:
  explicit PythonExecution(nb::object execution) : execution_(std::move(execution)) {}

  Needs set_shapes(const std::vector<Dims>& input_shapes, bool for_any_shape) override {
    return in_python([&] {
      const nb::object needs = execution_->attr("set_shapes")(input_shapes, for_any_shape);
      return Needs{nb::cast<std::size_t>(needs[0]), nb::cast<std::vector<Dims>>(needs[1])};
    });
  }

  void enqueue(const std::vector<void*>& addresses, const Tensor& scratch, Stream stream) override {
    std::vector<std::uintptr_t> numbers;
    std::ranges::transform(addresses, std::back_inserter(numbers), address);
    in_python([&] {
      execution_->attr("enqueue")(numbers, address(scratch.data()), scratch.byte_count(),
                                  address(stream));
    });
  }

  bool can_capture(Stream stream) override {
    return in_python(
        [&] { return nb::cast<bool>(execution_->attr("can_capture")(address(stream))); });
  }

  void start_profiling() override {
    in_python([&] { execution_->attr("start_profiling")(); });
  }

  std::vector<std::pair<std::string, double>> take_layer_times() override {
    using Times = std::vector<std::pair<std::string, double>>;
    return in_python([&] { return nb::cast<Times>(execution_->attr("take_layer_times")()); });
  }

  std::string describe_layers() override {
    return in_python([&] { return nb::cast<std::string>(execution_->attr("describe_layers")()); });
  }

 private:
  Held execution_;
};

class PythonEngine final : public tensorrt::Engine {
 public:
  explicit PythonEngine(nb::object engine) : engine_(std::move(engine)) {}

  std::unique_ptr<tensorrt::Execution> create_execution(tensorrt::Kernels kernels) override {
    const bool specializes = kernels == tensorrt::Kernels::ForEachShape;
    return in_python([&] {
      return std::make_unique<PythonExecution>(engine_->attr("create_execution")(specializes));
    });
  }

  Bytes kernel_cache() override {
    return in_python([&] { return copy_of(engine_->attr("kernel_cache")()); });
  }

  std::string describe_tensors() override {
    return in_python([&] { return nb::cast<std::string>(engine_->attr("describe_tensors")()); });
  }

 private:
  Held engine_;
};

class PythonDriver final : public Driver {
 public:
  explicit PythonDriver(const nb::module_& module)
      : module_(module),
        info_{"python", nb::cast<bool>(module.attr("IS_RTX")),
              nb::cast<std::string>(module.attr("VERSION")),
              nb::cast<std::vector<std::string>>(module.attr("builder_command")())} {}

  const Info& info() const override { return info_; }

  tensorrt::BuildResult build(const tensorrt::BuildRequest& request) override {
    return in_python([&] {
      const nb::object built = module_->attr("build")(to_json(request), request.network.weights,
                                                      view_of(request.timing_cache));
      tensorrt::BuildResult result = {
          .plan = copy_of(built.attr("plan")),
          .settings = nb::cast<std::vector<std::int64_t>>(built.attr("settings")),
          .timing_cache = copy_of(built.attr("timing_cache"))};
      for (const auto& [dtype, shape] :
           nb::cast<std::vector<std::pair<std::string, Dims>>>(built.attr("outputs"))) {
        result.outputs.emplace_back(parse_dtype(dtype), shape);
      }
      return result;
    });
  }

  std::unique_ptr<tensorrt::Engine> load(const tensorrt::LoadRequest& request) override {
    const tensorrt::RuntimeSettings& settings = request.settings;
    return in_python([&] {
      return std::make_unique<PythonEngine>(module_->attr("Engine")(
          view_of(request.plan), view_of(request.kernel_cache), request.names.inputs,
          request.names.outputs, settings.dla_core, settings.weight_budget,
          settings.allows_host_code, request.weights));
    });
  }

  bool register_plugins(const std::string& path) override {
    return in_python([&] { return nb::cast<bool>(module_->attr("register_plugins")(path)); });
  }

  void register_standard_plugins() override {
    in_python([&] { module_->attr("register_standard_plugins")(); });
  }

 private:
  Held module_;
  Info info_;
};

std::shared_ptr<Driver> create_driver() {
  return in_python([] {
    return std::make_shared<PythonDriver>(nb::module_::import_("offramp._tensorrt.driver"));
  });
}

}  // namespace

void bind_tensorrt(nb::module_& module) {
  tensorrt::register_python_driver(create_driver);
  module.attr("NETWORK_NAME") = tensorrt::kNetworkName;
  module.def("name_of_weights", tensorrt::name_of_weights);
  module.def("receive_tensorrt_message", tensorrt::receive_message);
  module.def("take_tensorrt_errors", tensorrt::take_errors);
  module.def(
      "serve_builds", [] { tensorrt::serve_builds(*create_driver()); },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace offramp::python
