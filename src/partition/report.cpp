#include "partition/report.h"

#include <algorithm>
#include <map>

#include "support/printable.h"

namespace offramp {
namespace {

constexpr std::size_t kMaxReasonsShown = 12;
constexpr std::size_t kMaxExamples = 3;

/// Nodes that fell back for one reason.
struct Group {
  std::string reason;
  std::vector<const Report::Node*> nodes;
};

std::vector<Group> group_by_reason(const std::vector<Report::Node>& nodes) {
  std::vector<Group> groups;
  std::map<std::string_view, std::size_t> positions;
  for (const Report::Node& node : nodes) {
    if (node.reason.empty()) continue;
    const auto [entry, is_new] = positions.try_emplace(node.reason, groups.size());
    if (is_new) groups.push_back({node.reason, {}});
    groups[entry->second].nodes.push_back(&node);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group& g) { return g.nodes.size(); });
  return groups;
}

std::string share_line(const Report& report, const std::string& backend) {
  const std::size_t nodes = std::ranges::count(report.nodes, backend, &Report::Node::backend);
  if (nodes == 0) return "";
  std::size_t regions = 0;
  std::size_t bytes = 0;
  for (const Report::Region& region : report.regions) {
    if (region.backend != backend) continue;
    ++regions;
    bytes += region.engine_bytes;
  }
  // Rounded down, so that 100% means all.
  return fmt::format("  {:<10} {:>3}%  {} in {}{}\n", backend, 100 * nodes / report.nodes.size(),
                     counted(nodes, "node"), counted(regions, "region"),
                     bytes > 0 ? fmt::format(", {} built", byte_size(bytes)) : "");
}

std::string contest_lines(const Report& report) {
  if (report.contenders.empty()) return "";
  const std::string names = fmt::to_string(fmt::join(report.contenders, " against "));
  if (report.contests.empty()) {
    return fmt::format("This is by priority. Compiling would time {}, and keep the faster.\n",
                       names);
  }
  std::string text = fmt::format("Timed {}:\n", names);
  for (const Report::Contest& contest : report.contests) {
    const std::string subject =
        contest.nodes.empty() ? "the whole model"
                              : fmt::format("{} from {}", counted(contest.nodes.size(), "node"),
                                            in_quotes(contest.nodes[0]));
    text += fmt::format("  {}: {}; {} wins\n", subject, describe_times(contest), contest.winner);
  }
  return text;
}

std::string reason_lines(const std::vector<Report::Node>& nodes, std::string_view fate) {
  std::string text;
  const std::vector<Group> groups = group_by_reason(nodes);
  for (const Group& group : std::span(groups).first(std::min(groups.size(), kMaxReasonsShown))) {
    text +=
        fmt::format("{} {}, because {}\n", counted(group.nodes.size(), "node"), fate, group.reason);
    const std::size_t shown = std::min(group.nodes.size(), kMaxExamples);
    for (const Report::Node* node : std::span(group.nodes).first(shown))
      text += "  " + describe(*node) + '\n';
    if (shown < group.nodes.size())
      text += fmt::format("  and {} more\n", group.nodes.size() - shown);
  }
  if (groups.size() > kMaxReasonsShown) {
    text += fmt::format("The JSON report has {}.\n",
                        counted(groups.size() - kMaxReasonsShown, "more reason"));
  }
  return text;
}

}  // namespace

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
  for (const auto& [candidate, milliseconds, failure] : contest.entries) {
    parts.push_back(failure.empty() ? fmt::format("{} {:.3g} ms", candidate, milliseconds)
                                    : fmt::format("{} dropped out ({})", candidate, failure));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

Json contests_to_json(const std::vector<Report::Contest>& contests) {
  Json json = Json::array();
  for (const Report::Contest& contest : contests) {
    Json entries = Json::array();
    for (const auto& [candidate, milliseconds, failure] : contest.entries) {
      entries.push_back({{"candidate", candidate},
                         {"ms", failure.empty() ? Json(milliseconds) : Json()},
                         {"failure", failure}});
    }
    json.push_back({{"nodes", contest.nodes}, {"entries", entries}, {"winner", contest.winner}});
  }
  return json;
}

std::vector<Report::Contest> contests_from_json(const Json& json) {
  std::vector<Report::Contest> contests;
  for (const Json& item : json) {
    Report::Contest contest = {item.at("nodes"), {}, item.at("winner")};
    for (const Json& entry : item.at("entries")) {
      const Json& time = entry.at("ms");
      contest.entries.push_back(
          {entry.at("candidate"), time.is_null() ? 0 : time.get<double>(), entry.at("failure")});
    }
    contests.push_back(std::move(contest));
  }
  return contests;
}

Report make_report(const Placement& placement, const std::vector<Region>& regions) {
  Report report;
  for (const auto& backend : placement.backends()) report.backends.emplace_back(backend->name());

  // One of the model's nodes may have become several of ours.
  std::unordered_map<const Node*, std::string> names;
  std::map<std::string, int> counts;
  for (const Node& node : placement.graph().nodes()) {
    Report::Node& entry = report.nodes.emplace_back(report_entry(node));
    const std::string stem = entry.name;
    std::string& name = names[&node] = stem;
    while (counts[name]++ > 0) name = fmt::format("{}#{}", stem, counts[stem]);
    entry.name = name;
    entry.backend = report.backends[placement.backend_of(node)];
    entry.reason = placement.reason_for(node);
  }
  for (const Region& region : regions) {
    Report::Region& entry = report.regions.emplace_back();
    entry.backend = report.backends[region.backend];
    for (const Node* node : region.nodes) entry.nodes.push_back(names.at(node));
  }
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

std::string Report::to_json() const {
  Json json = {{"device", device},
               {"backends", backends},
               {"unavailable", Json::array()},
               {"nodes", nodes_to_json(nodes)},
               {"regions", Json::array()},
               {"contenders", contenders},
               {"contests", contests_to_json(contests)},
               {"precision", precision},
               {"kept_in_fp32", nodes_to_json(kept_in_fp32)},
               {"kept_in_float", nodes_to_json(kept_in_float)},
               {"quantized", nodes_to_json(quantized)},
               {"from_cache", from_cache}};
  for (const auto& [backend, reason] : unavailable) {
    json["unavailable"].push_back({{"backend", backend}, {"reason", reason}});
  }
  for (const Region& region : regions) {
    json["regions"].push_back({{"backend", region.backend},
                               {"nodes", region.nodes},
                               {"engine_bytes", region.engine_bytes}});
  }
  return printable(dump(json, 2));
}

std::string Report::summary() const {
  std::string text = fmt::format("{}, placed for {}\n", counted(nodes.size(), "node"), device);
  for (const std::string& backend : backends) text += share_line(*this, backend);
  for (const auto& [backend, reason] : unavailable) {
    text += fmt::format("{} is unavailable: {}\n", backend, reason);
  }
  text += contest_lines(*this);
  text += reason_lines(nodes, "fell back");
  if (precision != "fp32") text += fmt::format("The precision is {}.\n", precision);
  text += reason_lines(kept_in_fp32, "stayed in fp32");
  if (!quantized.empty())
    text += fmt::format("Weights are quantized in {}.\n", counted(quantized.size(), "node"));
  text += reason_lines(quantized, "got dequantized weights");
  text += reason_lines(kept_in_float, "stayed in floats");
  if (from_cache) text += "It came from the cache.\n";
  return printable(text);
}

}  // namespace offramp
