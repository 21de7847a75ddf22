#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "partition/report.h"
#include "support/printable.h"

namespace offramp {
namespace {

constexpr std::size_t kScreenRows = 40;
constexpr std::size_t kScreenColumns = 100;

/// How many of each thing a summary shows.
struct Detail {
  std::size_t regions;
  std::size_t reasons;
  std::size_t examples;  ///< For each reason.
};

constexpr auto kDetails =
    std::to_array<Detail>({{12, 12, 3}, {6, 12, 2}, {4, 8, 1}, {3, 5, 1}, {2, 3, 1}, {1, 1, 1}});

/// Nodes that share a reason.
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

/// Only all is 100%, and only nothing is 0%.
std::string percent(double part, double whole) {
  if (part == 0) return "0%";
  if (part == whole) return "100%";
  const double share = 100 * part / whole;
  return share < 0.1 ? "<0.1%" : fmt::format("{:.1f}%", std::min(share, 99.9));
}

std::string flop_count(double flops) {
  constexpr auto kPrefixes = std::to_array({"", "k", "M", "G", "T", "P"});
  std::size_t prefix = 0;
  for (; flops >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) flops /= 1000;
  return fmt::format("{:.3g} {}FLOP", flops, kPrefixes[prefix]);
}

/// The arithmetic of some nodes.
struct Work {
  double flops = 0;
  std::size_t unknown_nodes = 0;

  void add(const Report::Node& node) {
    flops += node.flops;
    unknown_nodes += node.flops_are_known ? 0 : 1;
  }

  bool operator==(const Work&) const = default;
};

std::string percent(const Work& part, const Work& whole) {
  if (whole.unknown_nodes == 0 || part == Work()) return percent(part.flops, whole.flops);
  return part == whole ? "100%" : "an unknown share";
}

std::string flop_count(const Work& work) {
  if (work.unknown_nodes == 0) return flop_count(work.flops);
  const std::string unknown = "the unknown work of " + counted(work.unknown_nodes, "node");
  return work.flops == 0 ? unknown : fmt::format("{} and {}", flop_count(work.flops), unknown);
}

std::string share_lines(const Report& report) {
  struct Share {
    std::size_t nodes = 0;
    Work work;
    std::size_t regions = 0;
    std::size_t bytes = 0;
  };
  std::map<std::string, Share> shares;
  Work whole;
  for (const Report::Node& node : report.nodes) {
    ++shares[node.backend].nodes;
    shares[node.backend].work.add(node);
    whole.add(node);
  }
  for (const Report::Region& region : report.regions) {
    ++shares[region.backend].regions;
    shares[region.backend].bytes += region.engine_bytes;
  }

  std::vector<std::string> sizes;
  for (const auto& [name, value] : report.sizes) sizes.push_back(fmt::format("{}={}", name, value));
  std::string text = fmt::format(
      "{}, placed for {}: {}{}{}\n", counted(report.nodes.size(), "node"), report.device,
      flop_count(whole), sizes.empty() ? "" : " at ", fmt::join(sizes, ", "));
  for (const std::string& backend : report.backends) {
    if (!shares.contains(backend)) continue;
    const Share& share = shares.at(backend);
    text += fmt::format(
        "  {:<10}{:>5} of nodes, {:>5} of FLOPs: {} in {}{}\n", backend,
        percent(static_cast<double>(share.nodes), static_cast<double>(report.nodes.size())),
        percent(share.work, whole), counted(share.nodes, "node"), counted(share.regions, "region"),
        share.bytes > 0 ? fmt::format(", {} built", byte_size(share.bytes)) : "");
  }
  const auto is_engine = [](const Report::Region& region) { return region.engine_bytes > 0; };
  if (report.weight_bytes > 0 && std::ranges::any_of(report.regions, is_engine)) {
    text += fmt::format("The weights take {}. An engine has its own copy of those that it reads.\n",
                        byte_size(report.weight_bytes));
  }
  return text;
}

/// As many as fit the line, and at least one.
std::string value_line(std::string line, const Report& report, const Report::Values& values) {
  constexpr std::size_t kRoom = kScreenColumns - std::string_view(" and 99 more").size();
  for (std::size_t shown = 0; shown < values.size(); ++shown) {
    const Report::Value& value = report.values.at(values[shown]);
    const std::string item =
        fmt::format("{}{} {}", shown > 0 ? ", " : "", in_quotes(value.name), value.type);
    if (shown > 0 && line.size() + item.size() > kRoom) {
      return fmt::format("{} and {} more\n", line, values.size() - shown);
    }
    line += item;
  }
  return line + (values.empty() ? "nothing\n" : "\n");
}

std::string region_lines(const Report& report, const Detail& detail) {
  std::vector<std::size_t> shown(report.regions.size());
  std::iota(shown.begin(), shown.end(), 0);
  std::ranges::stable_sort(shown, std::greater(),
                           [&](std::size_t index) { return report.regions[index].nodes.size(); });
  shown.resize(std::min(shown.size(), detail.regions));
  std::ranges::sort(shown);

  std::string text;
  for (const std::size_t index : shown) {
    const Report::Region& region = report.regions[index];
    text += fmt::format("Region {}: {} on {}{}{}\n", index, counted(region.nodes.size(), "node"),
                        region.backend, region.standby.empty() ? "" : ", and at larger sizes on ",
                        region.standby);
    text += value_line("  in   ", report, region.inputs);
    text += value_line("  out  ", report, region.outputs);
  }
  if (const std::size_t hidden = report.regions.size() - shown.size(); hidden > 0) {
    text += fmt::format("The JSON report has {}.\n", counted(hidden, "more region"));
  }
  return text;
}

std::string subject_of(const Report::Contest& contest) {
  std::string subject = "the whole model";
  if (!contest.nodes.empty()) {
    subject = fmt::format("{} from {}", counted(contest.nodes.size(), "node"),
                          in_quotes(contest.nodes[0]));
  }
  if (contest.repeats > 0)
    subject += fmt::format(", as a sample of {}", counted(contest.repeats, "block"));
  if (contest.sizes.size() > 1) subject += fmt::format(", over {} sizes", contest.sizes.size());
  return subject;
}

std::string contest_lines(const Report& report, const Detail& detail) {
  if (report.contenders.empty()) return "";
  const std::string names = fmt::to_string(fmt::join(report.contenders, " against "));
  if (report.contests.empty()) {
    return fmt::format("This is by priority. Compiling would time {}, and keep the faster.\n",
                       names);
  }
  std::string text = fmt::format("Timed {}:\n", names);
  // The whole model's comes last, and has the last word.
  const std::size_t shown = std::min(report.contests.size(), detail.regions + 1);
  for (const Report::Contest& contest : std::span(report.contests).last(shown)) {
    text += fmt::format("  {}: {}; {} wins\n", subject_of(contest), describe_times(contest),
                        contest.winner);
  }
  if (const std::size_t hidden = report.contests.size() - shown; hidden > 0) {
    text += fmt::format("The JSON report has {}.\n", counted(hidden, "more contest"));
  }
  return text;
}

/// One node for each line of source, since a line in a repeated layer gives many.
std::string example_lines(const Group& group, std::size_t most) {
  std::string text;
  std::size_t shown = 0;
  std::set<std::string_view> sources;
  for (const Report::Node* node : group.nodes) {
    if (shown == most || !sources.insert(node->source).second) continue;
    text += fmt::format("{}  {}", shown++ > 0 ? "\n" : "", describe(*node));
  }
  if (shown < group.nodes.size()) text += fmt::format(", and {} more", group.nodes.size() - shown);
  return text + '\n';
}

std::string reason_lines(const std::vector<Report::Node>& nodes, std::string_view fate,
                         const Detail& detail) {
  std::string text;
  const std::vector<Group> groups = group_by_reason(nodes);
  const std::size_t shown = std::min(groups.size(), detail.reasons);
  for (const Group& group : std::span(groups).first(shown)) {
    text +=
        fmt::format("{} {}, because {}\n", counted(group.nodes.size(), "node"), fate, group.reason);
    text += example_lines(group, detail.examples);
  }
  if (const std::size_t hidden = groups.size() - shown; hidden > 0) {
    text += fmt::format("The JSON report has {}.\n", counted(hidden, "more reason"));
  }
  return text;
}

std::string precision_lines(const Report& report, const Detail& detail) {
  std::string text;
  if (report.precision != "fp32") text += fmt::format("The precision is {}.\n", report.precision);
  text += reason_lines(report.kept_in_fp32, "stayed in fp32", detail);
  if (!report.quantized.empty()) {
    text += fmt::format("Weights are quantized in {}.\n", counted(report.quantized.size(), "node"));
  }
  text += reason_lines(report.quantized, "got dequantized weights", detail);
  return text + reason_lines(report.kept_in_float, "stayed in floats", detail);
}

std::string unavailable_lines(const Report& report) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [backend, reason] : report.unavailable) by_reason[reason].push_back(backend);
  std::string text;
  for (const auto& [reason, backends] : by_reason) {
    text += fmt::format("{} {} unavailable: {}\n", fmt::join(backends, " and "),
                        backends.size() == 1 ? "is" : "are", reason);
  }
  return text;
}

std::string summarize(const Report& report, const Detail& detail) {
  std::string text = share_lines(report);
  text += unavailable_lines(report);
  text += region_lines(report, detail);
  text += contest_lines(report, detail);
  text += reason_lines(report.nodes, "fell back", detail);
  text += precision_lines(report, detail);
  if (report.from_cache) text += "It came from the cache.\n";
  return printable(text);
}

bool fits_a_screen(std::string_view text) {
  std::size_t rows = 0;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    rows += (end - start + kScreenColumns - 1) / kScreenColumns;
  }
  return rows <= kScreenRows;
}

}  // namespace

std::string Report::summary() const {
  std::string text;
  for (const Detail& detail : kDetails) {
    text = summarize(*this, detail);
    if (fits_a_screen(text)) break;
  }
  return text;
}

}  // namespace offramp
