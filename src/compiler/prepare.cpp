#include "compiler/prepare.h"

#include "compiler/host_backends.h"
#include "partition/report.h"
#include "passes/check_indices.h"
#include "passes/passes.h"
#include "precision/precision.h"

namespace offramp {
namespace {

constexpr const char* kInFp32 = "kept_in_fp32";
constexpr const char* kInFloat = "kept_in_float";

std::vector<Report::Node> nodes_in(const Artifacts& saved, const char* key) {
  if (!saved.contains(key)) return {};
  try {
    return nodes_from_json(Json::parse(saved.at(key).at(0).view()));
  } catch (const std::exception& error) {
    fail("the list {} cannot be read: {}", key, error.what());
  }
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
  Graph graph = passes::optimize(std::move(imported), options);
  Backends host;
  if (!options.samples.empty()) host = host_backends(graph, {"onednn"}, lineup.functions);
  auto [lowered, kept] = precision::lower(std::move(graph), options, host);
  if (options.checked) lowered = passes::check_indices(std::move(lowered));
  return {std::move(lowered), {std::move(kept)}};
}

}  // namespace offramp
