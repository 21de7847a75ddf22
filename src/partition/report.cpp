#include "partition/report.h"

#include <algorithm>

#include "backends/state/state.h"
#include "ops/overwrite.h"
#include "partition/dataflow.h"
#include "partition/unique_names.h"
#include "passes/checks.h"
#include "passes/in_place/in_place.h"
#include "support/printable.h"

namespace offramp {

Report::Node report_entry(const Node& node) {
  const Source& source = node.source;
  return {source.name.empty() ? node.op.label() : source.name,
          node.op.label(),
          source.op,
          source.module,
          source.location.empty() ? source.name : source.location,
          "",
          ""};
}

std::string describe(const Report::Node& node) {
  const std::string name = in_quotes(node.name);
  const bool has_location = !node.source.empty() && !node.name.starts_with(node.source);
  return printable_name(has_location ? fmt::format("{} {} at {}", node.op, name, node.source)
                                     : fmt::format("{} {}", node.op, name));
}

Json nodes_to_json(const std::vector<Report::Node>& nodes) {
  Json json = Json::array();
  for (const Report::Node& node : nodes) {
    json.push_back({{"name", node.name},
                    {"op", node.op},
                    {"source_op", node.source_op},
                    {"module", node.module},
                    {"source", node.source},
                    {"backend", node.backend},
                    {"reason", node.reason}});
    if (node.backend.empty()) json.back().erase("backend");
  }
  return json;
}

std::vector<Report::Node> nodes_from_json(const Json& json) {
  std::vector<Report::Node> nodes;
  for (const Json& item : json) {
    nodes.push_back({item.at("name"), item.at("op"), item.at("source_op"), item.at("module"),
                     item.at("source"), item.value("backend", ""), item.at("reason")});
  }
  return nodes;
}

std::string describe_times(const Report::Contest& contest) {
  std::vector<std::string> parts;
  for (const auto& [candidate, milliseconds, failure, error, stall] : contest.entries) {
    std::vector<std::string> notes;
    if (error > 0) notes.push_back(fmt::format("error {:.2g}", *error));
    if (stall > 0) notes.push_back(fmt::format("a new size costs {:.3g} ms", stall));
    const std::string aside = notes.empty() ? "" : fmt::format(" ({})", fmt::join(notes, ", "));
    parts.push_back(failure.empty() ? fmt::format("{} {:.3g} ms{}", candidate, milliseconds, aside)
                                    : fmt::format("{} dropped out ({})", candidate, failure));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

Json contests_to_json(const std::vector<Report::Contest>& contests) {
  Json json = Json::array();
  for (const Report::Contest& contest : contests) {
    Json entries = Json::array();
    for (const auto& [candidate, milliseconds, failure, error, stall] : contest.entries) {
      entries.push_back({{"candidate", candidate},
                         {"ms", failure.empty() ? Json(milliseconds) : Json()},
                         {"new_size_ms", stall},
                         {"error", error ? Json(*error) : Json()},
                         {"failure", failure}});
    }
    json.push_back({{"nodes", contest.nodes},
                    {"repeats", contest.repeats},
                    {"sizes", contest.sizes},
                    {"entries", entries},
                    {"winner", contest.winner}});
  }
  return json;
}

std::vector<Report::Contest> contests_from_json(const Json& json) {
  std::vector<Report::Contest> contests;
  for (const Json& item : json) {
    Report::Contest contest = {item.at("nodes"), {}, item.at("winner")};
    contest.repeats = item.value("repeats", contest.repeats);
    contest.sizes = item.value("sizes", contest.sizes);
    for (const Json& entry : item.at("entries")) {
      const Json& time = entry.at("ms");
      const Json error = entry.value("error", Json());
      contest.entries.push_back(
          {entry.at("candidate"), time.is_null() ? 0 : time.get<double>(), entry.at("failure"),
           error.is_null() ? std::nullopt : std::optional(error.get<double>()),
           entry.value("new_size_ms", 0.0)});
    }
    contests.push_back(std::move(contest));
  }
  return contests;
}

Report make_report(const Placement& placement, const std::vector<Region>& regions) {
  Report report;
  // What writes state serves the first back end, and is no fallback.
  const auto is_helper = [&](std::size_t index) {
    return placement.backends()[index]->name() == state::kName;
  };
  const auto name_of = [&](std::size_t index) {
    return std::string(placement.backends()[is_helper(index) ? 0 : index]->name());
  };
  for (std::size_t index = 0; index < placement.backends().size(); ++index) {
    if (!is_helper(index)) report.backends.push_back(name_of(index));
  }

  // One of the model's nodes may have become several of ours.
  UniqueNames unique(placement.graph().nodes().size());
  report.nodes.reserve(placement.graph().nodes().size());
  for (const Node& node : placement.graph().nodes()) {
    Report::Node& entry = report.nodes.emplace_back(report_entry(node));
    entry.name = unique.take(entry.name);
    entry.backend = name_of(placement.backend_of(node));
    if (!node.op.as<ops::Overwrite>()) entry.reason = placement.reason_for(node);
  }
  for (const Region& region : regions) {
    Report::Region& entry = report.regions.emplace_back();
    entry.backend = name_of(region.backend);
    for (const Node* node : region.nodes) entry.nodes.push_back(report.nodes[node->number].name);
  }
  add_dataflow(report, placement.graph(), regions);
  const auto own = static_cast<std::ptrdiff_t>(passes::count_own_outputs(placement.graph()));
  const std::ptrdiff_t verdicts = passes::find_verdict(placement.graph()) ? 1 : 0;
  report.outputs.erase(report.outputs.begin() + own, report.outputs.end() - verdicts);
  return report;
}

void expect_all_on_first(const Report& report) {
  std::vector<std::string> lines;
  for (const Report::Node& node : report.nodes) {
    if (!node.reason.empty()) lines.push_back(fmt::format("{}: {}", describe(node), node.reason));
  }
  if (lines.empty()) return;
  const std::string count = counted(lines.size(), "node");
  for (const auto& [backend, reason] : report.unavailable) {
    lines.push_back(fmt::format("hint: {} is unavailable: {}", backend, reason));
  }
  fail("require_full is set, but {} does not take {}:\n  {}", report.backends[0], count,
       fmt::join(lines, "\n  "));
}

Json report_to_json(const Report& report) {
  Json json = {{"device", report.device},
               {"backends", report.backends},
               {"unavailable", Json::array()},
               {"nodes", nodes_to_json(report.nodes)},
               {"regions", Json::array()},
               {"values", Json::array()},
               {"inputs", report.inputs},
               {"outputs", Json::array()},
               {"sizes", report.sizes},
               {"contenders", report.contenders},
               {"contests", contests_to_json(report.contests)},
               {"precision", report.precision},
               {"kept_in_fp32", nodes_to_json(report.kept_in_fp32)},
               {"kept_in_float", nodes_to_json(report.kept_in_float)},
               {"quantized", nodes_to_json(report.quantized)},
               {"weight_bytes", report.weight_bytes},
               {"from_cache", report.from_cache}};
  for (const auto& [backend, reason] : report.unavailable) {
    json["unavailable"].push_back({{"backend", backend}, {"reason", reason}});
  }
  for (std::size_t index = 0; index < report.nodes.size(); ++index) {
    const Report::Node& node = report.nodes[index];
    json["nodes"][index].update({{"inputs", node.inputs},
                                 {"outputs", node.outputs},
                                 {"flops", node.flops},
                                 {"flops_are_known", node.flops_are_known}});
  }
  for (const Report::Region& region : report.regions) {
    json["regions"].push_back({{"backend", region.backend},
                               {"nodes", region.nodes},
                               {"engine_bytes", region.engine_bytes},
                               {"standby", region.standby},
                               {"inputs", region.inputs},
                               {"outputs", region.outputs}});
  }
  for (const auto& [name, type, is_constant] : report.values) {
    json["values"].push_back({{"name", name}, {"type", type}, {"is_constant", is_constant}});
  }
  for (const auto& [name, value] : report.outputs) {
    json["outputs"].push_back({{"name", name}, {"value", value}});
  }
  return json;
}

std::string Report::to_json() const { return printable(dump(report_to_json(*this), 2)); }

}  // namespace offramp
