#include "compiler/prepare.h"

#include <algorithm>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/dumps.h"
#include "compiler/pipeline.h"
#include "partition/report.h"
#include "passes/passes.h"
#include "precision/mode.h"
#include "precision/precision.h"
#include "precision/survey.h"
#include "runtime/executor.h"
#include "support/nesting.h"
#include "support/parallel.h"

namespace offramp {
namespace {

constexpr const char* kInFp32 = "kept_in_fp32";
constexpr const char* kInFloat = "kept_in_float";

std::vector<Report::Node> nodes_in(const Artifacts& saved, const char* key) {
  if (!saved.contains(key)) return {};
  try {
    return nodes_from_json(Json::parse(shallow_json(saved.at(key).at(0).view())));
  } catch (const std::exception& error) {
    fail("the list {} cannot be read: {}", key, error.what());
  }
}

/// Trials are many and short, so they go to the back ends that compile soonest, with no timing.
precision::Evaluator evaluator_for(const Options& given, const functions::Functions& functions,
                                   Device preferred = Device::Gpu) {
  const bool allows_gpu =
      given.backends.empty() || std::ranges::any_of(given.backends, is_gpu_backend);
  Options options;
  if (preferred == Device::Gpu && allows_gpu) options.backends = {"cuda"};
  options.backends.emplace_back("onednn");
  options.reproducible = true;
  options.device = given.device;
  options.threads = given.threads;
  return [options, functions](const Graph& graph) {
    Lineup lineup = choose_backends(options, Purpose::Build);
    lineup.functions = functions;
    const Compilation compiled = compile_graph(graph, options, lineup, {}, {.is_tentative = true});
    const auto executor = std::make_shared<Executor>(
        compiled.plan, Executor::Settings{.threads = options.threads,
                                          .freezes_state = true,
                                          .device = static_cast<int>(options.device)});
    return [executor](const NamedTensors& inputs) { return executor->run(inputs); };
  };
}

bool has_ordinary_tensorrt(const Options& options, const Lineup& lineup) {
  const auto is_tensorrt = [](const auto& backend) { return backend->name() == tensorrt::kName; };
  if (lineup.here == nullptr || std::ranges::none_of(lineup.backends, is_tensorrt)) return false;
  try {
    return !tensorrt::find_driver(options.tensorrt_driver)->info().is_rtx;
  } catch (const Unavailable&) {
    return false;
  }
}

Graph optimize(Graph imported, const Options& options, StageDumper& dump_after) {
  dump_after("import", imported);
  return passes::optimize(std::move(imported), options, std::ref(dump_after));
}

}  // namespace

PrecisionNotes PrecisionNotes::read(const Artifacts& saved) {
  return {nodes_in(saved, kInFp32), nodes_in(saved, kInFloat)};
}

void PrecisionNotes::write(Artifacts& saved) const {
  if (!kept_in_fp32.empty()) saved[kInFp32] = {Bytes(dump(nodes_to_json(kept_in_fp32)))};
  if (!kept_in_float.empty()) saved[kInFloat] = {Bytes(dump(nodes_to_json(kept_in_float)))};
}

void PrecisionNotes::add_to(Report& report, const Options& options) const {
  report.precision = options.precision;
  report.kept_in_fp32 = kept_in_fp32;
  report.kept_in_float = kept_in_float;
}

Prepared prepare(Graph imported, const Options& options, const Lineup& lineup) {
  StageDumper dump_after(options);
  auto [graph, in_fp32, in_float] =
      precision::lower(optimize(std::move(imported), options, dump_after), options,
                       {evaluator_for(options, lineup.functions),
                        evaluator_for(options, lineup.functions, Device::Host),
                        !has_ordinary_tensorrt(options, lineup)});
  dump_after("precision", graph);
  return {std::move(graph), {std::move(in_fp32), std::move(in_float)}};
}

Options for_calibrating(Options options) {
  if (options.precision == Options().precision) options.precision = "int8";
  if (!precision::find_mode(options.precision).quantizes_activations()) {
    fail<OptionError>("{} needs no calibration; int8 and fp8 do", options.precision);
  }
  if (options.samples.empty()) fail<OptionError>("calibrating needs samples");
  if (options.max_error.value_or(0) != 0 || !options.calibration.empty()) {
    fail<OptionError>("max_error and calibration are for compiling, and not for calibrating");
  }
  return options;
}

precision::Calibration calibrate(Graph imported, const Options& options,
                                 const functions::Functions& functions) {
  const ThreadLimit threads(options.threads);
  StageDumper dump_after(options);
  return precision::survey(optimize(std::move(imported), options, dump_after), options,
                           evaluator_for(options, functions));
}

}  // namespace offramp
