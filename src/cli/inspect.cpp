// Reads a file as it is, so it needs none of the libraries that built it.

#include <algorithm>
#include <set>

#include "cli/commands.h"
#include "compiler/compiled_model.h"
#include "compiler/options/options.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "ops/random.h"
#include "passes/checks.h"
#include "runtime/file_format.h"
#include "runtime/signature.h"
#include "support/files.h"
#include "support/json.h"
#include "support/nesting.h"
#include "support/printable.h"

namespace offramp::cli {
namespace {

/// Blobs that the file holds once count once.
std::size_t size_of(std::span<const Bytes> blobs) {
  std::set<const char*> seen;
  std::size_t size = 0;
  for (const Bytes& blob : blobs) {
    if (blob.size() > 0 && seen.insert(blob.data()).second) size += blob.size();
  }
  return size;
}

Json describe_ports(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, dtype, extents, sizes] : ports) {
    Json shape = sizes;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] >= 0) shape[axis] = extents[axis];
    }
    list.push_back({{"name", name}, {"dtype", to_text(dtype)}, {"shape", shape}});
  }
  return list;
}

Json describe_sizes(const Graph& graph) {
  Json sizes = Json::object();
  for (const std::string& name : graph.free_symbols()) {
    const Range& range = graph.symbols().ranges().at(name);
    if (range.min > 0 || range.max < kMaxExtent) sizes[name] = {range.min, range.max};
  }
  return sizes;
}

Json changed_options(const std::string& saved) {
  const Json defaults = Json::parse(saved_options({}));
  const Json options = Json::parse(saved);
  Json changed = Json::object();
  for (const auto& [name, value] : options.items()) {
    if (defaults.value(name, Json()) != value) changed[name] = value;
  }
  return changed;
}

/// Each is under the key region/BACKEND/HASH, and starts with a header in JSON.
Json describe_regions(const Artifacts& artifacts) {
  constexpr std::string_view kPrefix = "region/";
  Json regions = Json::array();
  for (const auto& [key, blobs] : artifacts) {
    if (!key.starts_with(kPrefix)) continue;
    const Json header = Json::parse(shallow_json(blobs.at(0).view()));
    Json region = {{"backend", key.substr(kPrefix.size(), key.rfind('/') - kPrefix.size())},
                   {"target", fmt::format("sm{}", header.at("capability").get<int>())},
                   {"bytes", size_of(blobs)}};
    if (header.contains("library")) region["library"] = header["library"].get<std::string>();
    if (header.contains("profiles")) region["profiles"] = header["profiles"];
    if (header.contains("kernels")) region["kernels"] = header["kernels"].size();
    regions.push_back(std::move(region));
  }
  return regions;
}

Json describe_file(const Bytes& contents) {
  const ProgramFile file = parse_program_file(contents);
  const Graph graph =
      passes::without_stored_verdict(parse_graph(file.graph.view(), operators(), file.constants));
  const Signature signature(graph);
  const auto is_random_key = [&](const State& state) {
    return graph.inputs()[state.input]->name == ops::kRandomState;
  };
  return {{"format", file.version},
          {"producer", file.producer},
          {"bytes", contents.size()},
          {"options", changed_options(file.options)},
          {"inputs", describe_ports(signature.inputs())},
          {"outputs", describe_ports(signature.outputs())},
          {"sizes", describe_sizes(graph)},
          {"nodes", graph.nodes().size()},
          {"states", graph.states().size()},
          {"random_states", std::ranges::count_if(graph.states(), is_random_key)},
          {"generator", file.artifacts.contains(kGeneratorKey)},
          {"weight_bytes", size_of(file.constants)},
          {"regions", describe_regions(file.artifacts)}};
}

void print_profile(const Json& profile) {
  std::vector<std::string> ranges;
  for (const auto& [name, usual] : profile.at("opt").items()) {
    ranges.push_back(fmt::format("{} in {}..{}, tuned for {}", in_quotes(name),
                                 dump(profile.at("min").at(name)), dump(profile.at("max").at(name)),
                                 dump(usual)));
  }
  if (!ranges.empty()) fmt::print("engine:  {}\n", fmt::join(ranges, "; "));
}

/// All text of the file's is quoted, so that none of it steers the terminal.
void print_description(const Json& file) {
  fmt::print("a program of {}, in format {}, written by {}\n", byte_size(file["bytes"]),
             dump(file["format"]), dump(file["producer"]));
  fmt::print("graph:   {}, and {} of weights\n", counted(file["nodes"], "node"),
             byte_size(file["weight_bytes"]));
  for (const std::string role : {"input", "output"}) {
    for (const Json& port : file[role + 's']) {
      fmt::print("{:8} {}: {}{}\n", role + ':', dump(port["name"]),
                 port["dtype"].get<std::string>(), dump(port["shape"]));
    }
  }
  for (const auto& [name, range] : file["sizes"].items()) {
    fmt::print("size:    {} in {}..{}\n", in_quotes(name), dump(range[0]), dump(range[1]));
  }
  if (file["states"] > 0) fmt::print("state:   {}\n", counted(file["states"], "tensor"));
  if (!file["options"].empty()) fmt::print("options: {}\n", dump(file["options"]));
  for (const Json& region : file["regions"]) {
    const std::string what = region.contains("kernels")
                                 ? counted(region["kernels"], "kernel")
                                 : "built by " + dump(region.value("library", Json()));
    fmt::print("region:  {} on {} for {}, {}\n", byte_size(region["bytes"]),
               dump(region["backend"]), region["target"].get<std::string>(), what);
    for (const Json& profile : region.value("profiles", Json::array())) print_profile(profile);
  }
  if (file["regions"].empty()) fmt::print("It holds no code for a GPU.\n");
}

}  // namespace

void inspect(const Request& request) {
  const Bytes contents = map_file(request.model);
  try {
    const Json description = describe_file(contents);
    if (request.json) return fmt::print("{}\n", printable(dump(description, 2)));
    print_description(description);
  } catch (const std::exception& error) {
    fail("cannot inspect {}: {}", in_quotes(request.model), error.what());
  }
}

}  // namespace offramp::cli
