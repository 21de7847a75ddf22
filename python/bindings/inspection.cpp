// Views of the compiler's inside, for the front ends, the tests and the generated docs.

#include <nanobind/stl/map.h>

#include "backends/compile_context.h"
#include "backends/reference/reference.h"
#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/tensorrt.h"
#include "bindings/bindings.h"
#include "compiler/extensions.h"
#include "compiler/options/options.h"
#include "compiler/prepare.h"
#include "import/onnx/importers.h"
#include "import/torch/importers.h"
#include "import/torch/variants.h"
#include "ir/text/text.h"
#include "ops/control.h"
#include "partition/lower.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/rows/independence.h"
#include "precision/mode.h"
#include "runtime/file_format.h"
#include "support/files.h"
#include "support/printable.h"

namespace offramp::python {
namespace {

std::string optimized_text(nb::handle model, const std::string& json) {
  const Options options = parse_options(json);
  return print_graph(prepare(import_model(to_model_source(model), options), options, {}).graph,
                     operators());
}

/// The whole graph as one layer list, with no pass run but decomposition, and no assertion.
std::pair<std::string, std::vector<Tensor>> layer_list(std::string_view text) {
  const Backends backends = {tensorrt::backend({}), reference::backend()};
  const Graph unchecked = rewrite(parse_graph(text, operators()), [](Builder&, const Node& node) {
    return node.op.as<ops::Expect>() ? std::optional(Values{node.input(0)}) : std::nullopt;
  });
  const Graph graph = lower_for(unchecked, backends, {});
  for (const Node& node : graph.nodes()) {
    const Support support = backends[0]->supports(node);
    require(bool(support), "{}: {}", node.source, support.reason);
  }
  const tensorrt::Network network = tensorrt::converters().convert(graph).network;
  return {tensorrt::to_json({network, {}, 0}), network.weights};
}

/// The size of the engine that the whole graph builds to, with no pass run.
std::size_t build_text(const std::string& text, const std::string& driver) {
  const auto backend =
      tensorrt::backend({tensorrt::find_driver(driver), 89, std::chrono::hours(1)});
  return backend->compile(std::make_shared<Graph>(parse_graph(text, operators())), {})
      ->engine_bytes();
}

std::map<std::string, std::string> dependent_rows(const Graph& graph) {
  auto reasons = passes::find_dependent_rows(graph);
  for (auto& [output, reason] : reasons) reason = printable(reason);
  return reasons;
}

/// The program need not be one that loads here.
auto dependent_rows_in_file(const std::filesystem::path& path) {
  const ProgramFile file = parse_program_file(map_file(path));
  return dependent_rows(parse_graph(file.graph.view(), operators(), file.constants));
}

auto dependent_rows_in_model(nb::handle model, const std::string& json) {
  Graph imported = import_model(to_model_source(model), parse_options(json), find_extension);
  return dependent_rows(passes::optimize(std::move(imported)));
}

/// Each option that has a flag: its name, flag, placeholder, help, and whether `load` takes it.
nb::list option_flags() {
  nb::list flags;
  for (const auto& [name, flag, placeholder, member, scope, help] : option_specs()) {
    if (flag.empty()) continue;
    flags.append(
        nb::make_tuple(name, flag, placeholder, help, scope == OptionSpec::Scope::Machine));
  }
  return flags;
}

/// From options' names, each with a value as a command line has it, to JSON.
std::string options_from_flags(const std::vector<std::pair<std::string, std::string>>& given) {
  Options options;
  for (const auto& [name, text] : given) set_option(options, find_option(name), text);
  return given_options(options);
}

template <class Table>
std::vector<std::string> names_in(const Table& table) {
  std::vector<std::string> names;
  for (const auto& [name, importer] : table.all()) names.push_back(name);
  return names;
}

}  // namespace

void bind_inspection(nb::module_& module) {
  module.def("optimized_text", optimized_text);
  module.def("build_text", build_text, nb::call_guard<nb::gil_scoped_release>());
  module.def("layer_list", layer_list);
  module.def("dependent_rows_in_file", dependent_rows_in_file);
  module.def("dependent_rows_in_model", dependent_rows_in_model);
  module.def("is_quantized",
             [](std::string_view name) { return precision::find_mode(name).codes.has_value(); });
  module.def("layer_schema", tensorrt::layer_schema);
  module.def("onnx_operators", [] { return names_in(onnx::importers()); });
  module.def("aten_views", [] {
    return std::vector(torch::view_operators().begin(), torch::view_operators().end());
  });
  module.def("aten_operators", [] { return names_in(torch::importers()); });
  module.def("options_table", options_table);
  module.def("option_flags", option_flags);
  module.def("options_from_flags", options_from_flags);
  module.def("has_gpu", [] { return find_gpu() != nullptr; });
  module.def("describe_driver", [](const std::string& kind) {
    return tensorrt::library_name(tensorrt::find_driver(kind)->info());
  });
}

}  // namespace offramp::python
