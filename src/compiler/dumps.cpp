#include "compiler/dumps.h"

#include <algorithm>
#include <array>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/tensorrt.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "partition/layouts.h"
#include "passes/passes.h"
#include "support/files.h"
#include "support/json.h"
#include "support/printable.h"

namespace offramp {
namespace {

constexpr std::string_view kEveryStage = "all";

/// The graph of each region on TensorRT, by the region's position.
using EngineGraphs = std::map<std::size_t, std::shared_ptr<const Graph>>;

std::vector<std::string_view> stage_names() {
  std::vector<std::string_view> names = {"import"};
  for (const passes::Pass& pass : passes::pass_list()) {
    if (std::ranges::count(names, pass.name) == 0) names.push_back(pass.name);
  }
  names.insert(names.end(), {"precision", kEveryStage});
  return names;
}

void write_dump(const Options& options, const std::string& name, std::string_view text) {
  const std::filesystem::path folder = options.dump_dir;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "cannot make the folder {}: {}", in_quotes(options.dump_dir), error.message());
  const std::string shown = printable(text);
  replace_file(folder / name, std::array{std::string_view(shown)}, Durability::Loose);
}

void write_graph(const Options& options, const std::string& name, const Graph& graph) {
  std::vector<Bytes> left_out;
  write_dump(options, name, print_graph(graph, operators(), {.blobs = &left_out}));
}

Json layers_of(const Graph& region) {
  try {
    const tensorrt::BuildRequest request = {tensorrt::converters().convert(region).network, {}};
    Json json = Json::parse(to_json(request));
    for (const char* unknown : {"profile", "capability"}) json.erase(unknown);
    return json;
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

void write_placed(const Options& options, const Graph& graph, const EngineGraphs& engines) {
  write_graph(options, "placed.txt", graph);
  Json json = Json::array();
  for (const auto& [index, region] : engines) {
    json.push_back({{"region", index}});
    json.back().update(layers_of(*region));
  }
  write_dump(options, "tensorrt.json", dump(json, 2) + '\n');
}

}  // namespace

void validate_dumps(const Options& options) {
  if (options.dump_after.empty()) return;
  if (options.dump_dir.empty()) fail<OptionError>("dump_after needs dump_dir, to write in");
  const std::vector<std::string_view> names = stage_names();
  for (const std::string& stage : options.dump_after) {
    if (std::ranges::count(names, stage) > 0) continue;
    fail<OptionError>("dump_after has {}, but the stages are {}", in_quotes(stage),
                      fmt::join(names, ", "));
  }
}

void StageDumper::operator()(std::string_view stage, const Graph& graph) {
  const int number = count_++;
  const auto is_meant = [&](const std::string& name) {
    return name == stage || name == kEveryStage;
  };
  if (std::ranges::none_of(options_.dump_after, is_meant)) return;
  write_graph(options_, fmt::format("{:02}-{}.txt", number, stage), graph);
}

void dump_placement(const Placement& placement, std::span<const Region> regions,
                    const Options& options) {
  if (options.dump_dir.empty()) return;
  const Extractor extractor(placement.graph(), choose_layouts(placement));
  EngineGraphs engines;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    if (placement.backends()[regions[index].backend]->name() != tensorrt::kName) continue;
    engines[index] = extractor.extract(regions[index].nodes).graph;
  }
  write_placed(options, placement.graph(), engines);
}

void dump_compilation(const Compilation& compiled, const Options& options) {
  if (options.dump_dir.empty()) return;
  EngineGraphs engines;
  for (std::size_t index = 0; index < compiled.regions.size(); ++index) {
    if (compiled.placement.regions[index].backend != tensorrt::kName) continue;
    engines[index] = compiled.regions[index].part.graph;
  }
  write_placed(options, *compiled.plan->graph, engines);
}

}  // namespace offramp
