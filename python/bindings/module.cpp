#include <unistd.h>

#include <csignal>

#include "bindings/python_lock.h"
#include "cli/cli.h"
#include "support/interpreter.h"
#include "support/log.h"
#include "support/printable.h"

namespace offramp::python {
namespace {

/// A damaged model's names need not be UTF-8.
nb::object decoded(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), "replace"));
}

void raise_as(PyObject* type, const std::string& message) {
  PyErr_SetObject(type, decoded(printable(message)).ptr());
}

void bind_errors(nb::module_& module) {
  static PyObject* const error = PyErr_NewExceptionWithDoc(
      "offramp.Error", "The base of everything Offramp raises.", PyExc_Exception, nullptr);
  static PyObject* const option_error = PyErr_NewExceptionWithDoc(
      "offramp.OptionError", "An option has an unknown name or an invalid value.", error, nullptr);
  static PyObject* const node_error = PyErr_NewException("offramp._core.NodeError", error, nullptr);
  module.attr("NodeError") = nb::handle(node_error);
  module.attr("Error") = nb::handle(error);
  module.attr("OptionError") = nb::handle(option_error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Interrupted&) {
      // Python's handler has yet to run, unless Python code of ours has met the signal already.
      if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    } catch (const OptionError& caught) {
      raise_as(option_error, caught.what());
    } catch (const torch::NodeError& caught) {
      const nb::object raised = nb::handle(node_error)(decoded(printable(caught.what())));
      nb::list nodes;
      for (const std::string& node : caught.nodes) nodes.append(decoded(node));
      raised.attr("nodes") = nodes;
      PyErr_SetObject(node_error, raised.ptr());
    } catch (const Error& caught) {
      raise_as(error, caught.what());
    }
  });
}

int run_cli(const std::vector<nb::bytes>& encoded) {
  std::vector<std::string> arguments;
  arguments.reserve(encoded.size());
  for (const nb::bytes& argument : encoded)
    arguments.emplace_back(argument.c_str(), argument.size());
  const nb::gil_scoped_release unlocked;
  return cli::main(arguments);
}

bool raises_keyboard_interrupt() {
  thread_local const bool is_main_thread = gettid() == getpid();
  if (!is_main_thread) return false;
  // The public module wraps these in Python, which would cost each call a microsecond.
  static const nb::handle signal = nb::module_::import_("_signal").release();
  return signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
}

}  // namespace

Interruptible::Interruptible(bool watches) {
  if (watches && raises_keyboard_interrupt()) {
    watch_.emplace();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  unlocked_.emplace();
}

}  // namespace offramp::python

NB_MODULE(_core, module) {
  using namespace offramp;          // NOLINT(google-build-using-namespace)
  using namespace offramp::python;  // NOLINT(google-build-using-namespace)
  // Daemon threads may hold programs when the interpreter ends, and that is no leak of ours.
  nb::set_leak_warnings(false);
  module.attr("version") = OFFRAMP_VERSION;
  module.def("main", run_cli);
  module.def("set_log_level", [](std::string_view name) { set_log_level(parse_log_level(name)); });
  set_interpreter_release([]() -> std::shared_ptr<void> {
    return PyGILState_Check() != 0 ? std::make_shared<Interruptible>() : nullptr;
  });
  bind_errors(module);
  bind_tensors(module);
  bind_functions(module);
  bind_programs(module);
  bind_conventions(module);
  bind_calls(module);
  bind_graph_calls(module);
  bind_generators(module);
  bind_tensorrt(module);
  bind_inspection(module);
  bind_decoders(module);
}
