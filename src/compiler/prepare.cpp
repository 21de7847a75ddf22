#include "compiler/prepare.h"

#include <algorithm>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/dumps.h"
#include "compiler/evaluator.h"
#include "compiler/probes.h"
#include "partition/report.h"
#include "passes/passes.h"
#include "precision/mode.h"
#include "precision/precision.h"
#include "support/nesting.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace offramp {
namespace {

constexpr const char* kInFp32 = "kept_in_fp32";
constexpr const char* kInFloat = "kept_in_float";
constexpr const char* kFindings = "findings";

std::vector<Report::Node> nodes_in(const Artifacts& saved, const char* key) {
  if (!saved.contains(key)) return {};
  try {
    return nodes_from_json(Json::parse(shallow_json(saved.at(key).at(0).view())));
  } catch (const std::exception& error) {
    fail("the list {} cannot be read: {}", key, error.what());
  }
}

bool has_tensorrt(const Lineup& lineup) {
  return std::ranges::any_of(
      lineup.backends, [](const auto& backend) { return backend->name() == tensorrt::kName; });
}

bool has_ordinary_tensorrt(const Options& options, const Lineup& lineup) {
  if (lineup.here == nullptr || !has_tensorrt(lineup)) return false;
  try {
    return !tensorrt::find_driver(options.tensorrt_driver)->info().is_rtx;
  } catch (const Unavailable&) {
    return false;
  }
}

precision::Workbench workbench_for(const Options& options, const Lineup& lineup) {
  const auto probes = [&](const Graph& graph) {
    return probes_for(graph, lineup.example ? lineup.example() : NamedTensors());
  };
  return {evaluator_for(options, lineup.functions), probes, !has_ordinary_tensorrt(options, lineup),
          has_tensorrt(lineup)};
}

Graph optimize(Graph imported, const Options& options, StageDumper& dump_after) {
  dump_after("import", imported);
  return passes::optimize(std::move(imported), options, std::ref(dump_after));
}

}  // namespace

PrecisionNotes PrecisionNotes::read(const Artifacts& saved) {
  PrecisionNotes notes = {nodes_in(saved, kInFp32), nodes_in(saved, kInFloat)};
  const auto table = saved.find(kFindings);
  if (table != saved.end() && !table->second.empty()) notes.findings = table->second[0].view();
  return notes;
}

void PrecisionNotes::write(Artifacts& saved) const {
  if (!kept_in_fp32.empty()) saved[kInFp32] = {Bytes(dump(nodes_to_json(kept_in_fp32)))};
  if (!kept_in_float.empty()) saved[kInFloat] = {Bytes(dump(nodes_to_json(kept_in_float)))};
  if (!findings.empty()) saved[kFindings] = {Bytes(findings)};
}

void PrecisionNotes::add_to(Report& report, const Options& options) const {
  report.precision = options.precision;
  report.kept_in_fp32 = kept_in_fp32;
  report.kept_in_float = kept_in_float;
}

Prepared prepare(Graph imported, const Options& options, const Lineup& lineup,
                 const PrecisionNotes& earlier) {
  const Progress progress("optimizing");
  StageDumper dump_after(options);
  auto [graph, in_fp32, in_float, found] = precision::lower(
      optimize(std::move(imported), options, dump_after), options, workbench_for(options, lineup),
      earlier.findings.empty() ? precision::Calibration()
                               : precision::parse_calibration(earlier.findings));
  graph = passes::share_constants(std::move(graph), options);
  dump_after("precision", graph);
  const bool has_findings = !found.overflows.empty() || !found.kept_in_fp32.empty();
  return {std::move(graph),
          {std::move(in_fp32), std::move(in_float),
           options.refittable && has_findings ? to_table(found) : ""}};
}

Options for_calibrating(Options options) {
  if (options.precision == Options().precision) options.precision = "int8";
  if (!precision::find_mode(options.precision).quantizes_activations()) {
    fail<OptionError>("{} needs no calibration; int8 and fp8 do", options.precision);
  }
  if (options.samples.empty()) fail<OptionError>("calibrating needs samples");
  if (!options.calibration.empty()) {
    fail<OptionError>("calibration is for compiling, and not for calibrating");
  }
  return options;
}

precision::Calibration calibrate(Graph imported, const Options& options,
                                 const functions::Functions& functions) {
  const ThreadLimit threads(options.threads);
  StageDumper dump_after(options);
  Lineup lineup = choose_backends(options, Purpose::Explain);
  lineup.functions = functions;
  return precision::lower(optimize(std::move(imported), options, dump_after), options,
                          workbench_for(options, lineup))
      .calibration;
}

}  // namespace offramp
