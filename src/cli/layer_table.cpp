#include "cli/layer_table.h"

#include <algorithm>
#include <map>

#include "support/printable.h"

namespace offramp::cli {
namespace {

constexpr int kProfiledCalls = 7;
constexpr std::size_t kMaxNamesShown = 3;

std::string describe(const LayerTime& time) {
  const std::size_t shown = std::min(time.nodes.size(), kMaxNamesShown);
  std::string text = fmt::to_string(fmt::join(std::span(time.nodes).first(shown), ", "));
  if (shown < time.nodes.size()) text += fmt::format(" and {} more", time.nodes.size() - shown);
  if (text.empty()) return time.kernel;
  return time.kernel.empty() ? text : fmt::format("{}  [{}]", text, time.kernel);
}

/// The rows of one call. A region that cannot tell its parts apart is one row.
std::vector<LayerRow> rows_of_call(Trial& trial, std::span<const Report::Region> regions) {
  std::vector<LayerRow> rows;
  auto region = regions.begin();
  for (std::vector<LayerTime>& times : trial.profile()) {
    for (LayerTime& time : times) {
      if (time.kernel.empty() && time.nodes.empty()) time.nodes = region->nodes;
      rows.push_back({region->backend, std::move(time)});
    }
    ++region;
  }
  return rows;
}

}  // namespace

std::vector<LayerRow> profile_layers(Trial& trial, std::span<const Report::Region> regions) {
  trial.profile();  // The first call prepares its runners.
  std::vector<LayerRow> rows = rows_of_call(trial, regions);
  std::vector<std::vector<double>> samples(rows.size());
  for (int call = 0; call < kProfiledCalls; ++call) {
    const std::vector<LayerRow> again = rows_of_call(trial, regions);
    require(again.size() == rows.size(), "the layers that run differ from call to call");
    for (std::size_t row = 0; row < rows.size(); ++row) {
      samples[row].push_back(again[row].time.milliseconds);
    }
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::ranges::sort(samples[row]);
    rows[row].time.milliseconds = samples[row][kProfiledCalls / 2];
  }
  return rows;
}

Json layers_to_json(const std::vector<LayerRow>& rows) {
  Json json = Json::array();
  for (const auto& [backend, time] : rows) {
    json.push_back({{"backend", backend},
                    {"kernel", time.kernel},
                    {"nodes", time.nodes},
                    {"ms", time.milliseconds}});
  }
  return json;
}

std::string layer_table(std::vector<LayerRow> rows) {
  const auto time_of = [](const LayerRow& row) { return row.time.milliseconds; };
  std::ranges::stable_sort(rows, std::greater(), time_of);
  double total = 0;
  for (const LayerRow& row : rows) total += time_of(row);
  std::string table =
      fmt::format("{:>10} {:>6}  {:<10} nodes  [kernel]\n", "ms", "share", "back end");
  for (const LayerRow& row : rows) {
    table += fmt::format("{:>10.4f} {:>5.1f}%  {:<10} {}\n", time_of(row),
                         total > 0 ? 100 * time_of(row) / total : 0, row.backend,
                         printable_name(describe(row.time)));
  }
  return table + fmt::format("{:>10.4f} in all, with each timed alone\n", total);
}

}  // namespace offramp::cli
