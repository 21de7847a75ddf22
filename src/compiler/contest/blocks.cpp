#include "compiler/contest/blocks.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/contest/seeded_inputs.h"
#include "ir/bodies.h"
#include "ir/extract.h"
#include "partition/flops.h"

namespace offramp {
namespace {

using Nodes = std::vector<const Node*>;

// A value that is read this many nodes later, or this often, passes by blocks without being part
// of them, as masks and the skips of a U-Net do.
constexpr std::size_t kLongLife = 100;
constexpr std::size_t kManyReaders = 8;

// Costs are in bytes moved. A GPU does about this much in the time of one, and of a node's launch.
constexpr double kFlopsPerByte = 200;
constexpr double kBytesPerNode = 1 << 20;

constexpr std::size_t kLargeModelBytes = std::size_t{1} << 30;
constexpr std::size_t kLargeModelNodes = 4000;
constexpr std::size_t kLeastNodes = 64;

// A sample is at most a quarter of the graph. Its weights are held several times while it builds.
constexpr std::size_t kMaxBlocks = 6;
constexpr std::size_t kGraphPerSample = 4;
constexpr std::size_t kSmallSampleBytes = std::size_t{256} << 20;
constexpr std::size_t kWeightsPerSample = 16;

// Shares of the graph's cost. A sample is complete at the first, and counts only then if the whole
// is affordable. Otherwise the second will do, and beyond that a minor block is not worth a build.
constexpr double kFullCoverage = 0.8;
constexpr double kLeastCoverage = 0.2;
constexpr double kMinorShare = 0.05;

double bytes_at(const Value* value, const Bindings& sizes) {
  double elements = 1;
  for (const Size& extent : value->shape()) {
    std::set<std::string> names;
    extent.collect_symbols(names);
    if (std::ranges::all_of(names, [&](const auto& name) { return sizes.contains(name); })) {
      elements *= static_cast<double>(extent.evaluate(sizes));
    }
  }
  return elements * bit_width(value->dtype()) / 8;
}

/// As a product, a convolution or attention does, and a norm does not.
bool mixes_elements(const Node& node, const Bindings& sizes) {
  if (!node.op.facts().is_layer) return false;
  const double elements = bytes_at(node.output(), sizes) * 8 / bit_width(node.output()->dtype());
  return count_flops(node, sizes).value_or(0) > 2 * elements;
}

/// Cuts wherever at most one value goes from the nodes before to those after.
std::vector<Nodes> cut_at_narrows(const Graph& graph) {
  ValueTable<std::size_t> last_reader(graph);
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) last_reader[input] = node.number;
  }
  const ValueTable<std::size_t> uses = count_uses(graph);
  std::vector<std::size_t> ending(graph.nodes().size());
  std::vector<Nodes> pieces(1);
  std::size_t crossing = 0;
  for (const Node& node : graph.nodes()) {
    pieces.back().push_back(&node);
    crossing -= ending[node.number];
    for (const Value* output : node.outputs) {
      const std::size_t end = last_reader[output];
      if (end <= node.number || end > node.number + kLongLife || uses[output] >= kManyReaders)
        continue;
      ++crossing;
      ++ending[end];
    }
    if (crossing <= 1) pieces.emplace_back();
  }
  return pieces;
}

/// What only finishes the work of the piece before it, as an activation does, stays with that.
std::vector<Nodes> join_light_pieces(std::vector<Nodes> pieces, const Bindings& sizes) {
  std::vector<Nodes> joined;
  for (Nodes& piece : pieces) {
    const auto is_heavy = [&](const Node* node) { return mixes_elements(*node, sizes); };
    if (joined.empty() || std::ranges::any_of(piece, is_heavy)) joined.emplace_back();
    std::ranges::move(piece, std::back_inserter(joined.back()));
  }
  return joined;
}

/// Equal for blocks that take equal time. Fields are left out, since an offset may differ by layer.
std::string outline_of(const Nodes& nodes) {
  std::string outline;
  for (const Node* node : nodes) {
    outline += node->op.label();
    for (const Value* input : node->inputs) {
      const bool is_inside = input->producer && input->producer->number >= nodes[0]->number;
      outline += is_inside ? fmt::format(" -{}", node->number - input->producer->number)
                           : fmt::format(" {}{}", input->constant ? "$" : "", input->type);
    }
    outline += fmt::format(" {}\n", types_of(node->outputs));
  }
  return outline;
}

std::size_t weight_bytes_of(const auto& nodes) {
  std::set<const Value*> seen;
  std::size_t bytes = 0;
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs) {
      if (input->constant && seen.insert(input).second)
        bytes += input->constant->tensor.byte_count();
    }
  }
  return bytes;
}

double cost_of(const Nodes& nodes, const Bindings& sizes) {
  double cost = 0;
  for (const Node* node : nodes) {
    if (node->op.facts().is_view) continue;
    cost += kBytesPerNode + count_flops(*node, sizes).value_or(0) / kFlopsPerByte;
    // A table is not read whole.
    for (const Value* value : node->op.facts().indexing ? node->outputs : node->inputs) {
      cost += bytes_at(value, sizes);
    }
  }
  return cost;
}

double cost_in_all(const Block& block) { return block.cost * static_cast<double>(block.repeats); }

}  // namespace

std::vector<Block> find_blocks(const Graph& graph, const Bindings& sizes) {
  std::vector<Block> blocks;
  std::map<std::string, std::size_t> by_outline;
  for (const Nodes& nodes : join_light_pieces(cut_at_narrows(graph), sizes)) {
    if (nodes.empty()) continue;
    const auto [entry, is_new] = by_outline.try_emplace(outline_of(nodes), blocks.size());
    if (is_new) blocks.push_back({nodes, 0, weight_bytes_of(nodes), cost_of(nodes, sizes)});
    ++blocks[entry->second].repeats;
  }
  std::ranges::stable_sort(blocks, std::greater(), cost_in_all);
  return blocks;
}

Sample choose_sample(const Graph& graph, const Bindings& sizes) {
  const std::size_t nodes = graph.nodes().size();
  std::size_t bytes = 0;
  for (const Value& value : graph.values()) {
    if (value.constant) bytes += value.constant->tensor.byte_count();
  }
  if (nodes < kLeastNodes && bytes < kLargeModelBytes) return {};

  Sample sample = {.is_of_large_model = bytes >= kLargeModelBytes || nodes >= kLargeModelNodes};
  std::size_t nodes_left = std::min(nodes, kLargeModelNodes) / kGraphPerSample;
  std::size_t bytes_left = std::max(kSmallSampleBytes, bytes / kWeightsPerSample);
  std::vector<Block> blocks = find_blocks(graph, sizes);
  double whole_cost = 0;
  for (const Block& block : blocks) whole_cost += cost_in_all(block);
  for (Block& block : blocks) {
    const double share = cost_in_all(block) / std::max(whole_cost, 1.0);
    const double enough = share < kMinorShare ? kLeastCoverage : kFullCoverage;
    if (sample.coverage >= enough || sample.blocks.size() == kMaxBlocks) break;
    // Without the dearest block a sample would say little, so that may take more room.
    const std::size_t room =
        sample.blocks.empty() ? std::max(bytes_left, bytes / kGraphPerSample) : bytes_left;
    if (block.nodes.size() > nodes_left || block.weight_bytes > room) continue;
    if (!std::ranges::all_of(block.nodes, [](const Node* node) { return is_safe_to_try(*node); }))
      continue;
    nodes_left -= block.nodes.size();
    bytes_left -= std::min(bytes_left, block.weight_bytes);
    sample.coverage += share;
    sample.blocks.push_back(std::move(block));
  }
  if (sample.coverage < (sample.is_of_large_model ? kLeastCoverage : kFullCoverage))
    sample.blocks.clear();
  return sample;
}

Graph standing_alone(const Graph& part) {
  Graph alone(part.symbols());
  std::set<std::string> unbound = part.free_symbols();
  for (const Value* input : part.inputs()) {
    alone.add_input(input->name, input->type);
    for (const Size& extent : input->shape()) unbound.erase(extent.as_symbol().value_or(""));
  }
  const Values outputs = inline_body(alone, part, alone.inputs());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    alone.add_output(part.outputs()[index].name, outputs[index]);
  }
  for (const std::string& name : unbound) {
    alone.add_input("the size " + name, {DType::Float32, {Size::symbol(name), 0}});
  }
  return alone;
}

Graph standing_alone(const Block& block, const Graph& whole) {
  const Extract part = Extractor(whole).extract(block.nodes);
  Graph alone = standing_alone(*part.graph);
  for (State state : whole.states()) {
    const auto input = std::ranges::find(part.inputs, whole.inputs()[state.input]);
    const auto output = std::ranges::find(part.outputs, whole.outputs()[state.output].value);
    if (input == part.inputs.end() || output == part.outputs.end()) continue;
    state.input = input - part.inputs.begin();
    state.output = output - part.outputs.begin();
    alone.add_state(std::move(state));
  }
  return alone;
}

}  // namespace offramp
