#include "compiler/plan_files.h"

#include <algorithm>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/engine_set.h"
#include "backends/tensorrt/options.h"
#include "backends/tensorrt/plugins.h"
#include "backends/tensorrt/wrapped_plan.h"
#include "compiler/options/profiles.h"
#include "partition/dataflow.h"
#include "partition/report.h"
#include "support/files.h"
#include "support/lookalikes.h"

namespace offramp {
namespace {

constexpr const char* kWrappedKey = "region/tensorrt/wrapped";

/// Whoever runs the plan must find the model's inputs and outputs in it, and no others.
void expect_same_tensors(const Graph& model, const Graph& region) {
  require(model.states().empty(), "it has state, which a plan cannot keep");
  const tensorrt::Network network = tensorrt::converters().convert(region).network;
  for (const tensorrt::Binding& input : network.inputs) {
    require(std::ranges::count(model.inputs(), input.name, &Value::name) > 0,
            "its engine takes {}, which is no input of the model", in_quotes(input.name));
  }
  for (const Output& output : model.outputs()) {
    require(std::ranges::count(network.outputs, output.name, &tensorrt::Binding::name) > 0,
            "its engine has no output {}, as happens to an input, a constant or a repeated output",
            in_quotes(output.name));
  }
}

}  // namespace

bool has_plan_extension(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".plan" || extension == ".engine" || extension == ".trt";
}

bool is_plan(const std::filesystem::path& path, std::string_view contents) {
  // The first letter varies with the edition of TensorRT.
  if (!contents.empty() && contents.substr(1).starts_with("trt")) return true;
  if (!has_plan_extension(path) || has_program_magic(contents)) return false;
  refuse_lookalike(contents);
  return true;
}

bool needs_strict_fp32(const Bytes& plan) {
  return plan.view().starts_with("vtrt") && tensorrt::is_our_plan(plan);
}

void expect_all_on_tensorrt(const Report& report) {
  const auto stray = std::ranges::find_if(
      report.nodes, [](const Report::Node& node) { return node.backend != tensorrt::kName; });
  if (stray != report.nodes.end()) {
    fail(
        "{} runs on {}, not on tensorrt\n  hint: compile with require_full, and with a target if "
        "there is no GPU",
        describe(*stray), stray->backend);
  }
}

Bytes plan_of(const Compilation& compiled, const Options& options) {
  expect_all_on_tensorrt(compiled.placement);
  require(compiled.regions.size() == 1, "it has {}, not one",
          counted(compiled.regions.size(), "engine"));
  const CompiledRegion& region = compiled.regions[0];
  if (compiled.keys[0] != kWrappedKey)
    expect_same_tensors(*compiled.plan->graph, *region.part.graph);
  require(options.profiles.size() < 2, "it has an engine for each of {}",
          counted(options.profiles.size(), "profile"));
  const auto* engines = dynamic_cast<const tensorrt::EngineSet*>(region.executable.get());
  return engines != nullptr ? engines->whole_plan() : region.executable->save().at(1);
}

Bytes plan_without_checks(const Compilation& compiled, const Graph& graph, const Options& options,
                          const Lineup& lineup) {
  expect_all_on_tensorrt(compiled.placement);
  if (compiled.plan->faults->empty()) return plan_of(compiled, options);
  CompileContext context;
  context.profiles = profiles_of(graph, options);
  const GraphCompiler unchecked(graph, options, {.context = context, .is_unchecked = true});
  return plan_of(unchecked.compile(lineup), options);
}

const std::vector<Bytes>* find_wrapped_plan(const Artifacts& saved) {
  const auto found = saved.find(kWrappedKey);
  if (found == saved.end()) return nullptr;
  require(found->second.size() == 3, "the plan that it wraps is incomplete");
  return &found->second;
}

Compilation wrap_plan(const Bytes& plan, const Bytes& kernel_cache, const Options& options) {
  Gpu* gpu = find_gpu(static_cast<int>(options.device));
  if (gpu == nullptr) fail("a TensorRT plan runs only on a GPU, and {}", why_no_gpu());
  const tensorrt::Settings settings =
      tensorrt::find_settings(options, gpu->properties().capability, /*needs_driver=*/true);
  settings.driver->register_standard_plugins();
  tensorrt::load_plugins(*settings.driver, settings.plugins);
  return wrap_plan(plan, kernel_cache, settings, *gpu);
}

Compilation wrap_plan(const Bytes& plan, const Bytes& kernel_cache,
                      const tensorrt::Settings& settings, Gpu& gpu) {
  const auto wrapped = std::make_shared<tensorrt::WrappedPlan>(plan, kernel_cache, settings, gpu);
  const std::shared_ptr<const Graph>& graph = wrapped->graph();
  const Node& node = graph->nodes().front();
  const std::string backend(tensorrt::kName);
  Report::Node entry = report_entry(node);
  entry.backend = backend;

  Compilation result = {.keys = {kWrappedKey}};
  result.regions.push_back({{graph, node.inputs, node.outputs},
                            Device::Gpu,
                            wrapped,
                            backend + ": plan",
                            !wrapped->is_capturable()});
  result.plan = std::make_shared<const Plan>(graph, result.regions);
  result.placement = {.device = gpu.properties().name,
                      .backends = {backend},
                      .nodes = {entry},
                      .regions = {{backend, {entry.name}}}};
  add_dataflow(result.placement, *graph, std::vector<Region>{{.nodes = {&node}}});
  return result;
}

}  // namespace offramp
