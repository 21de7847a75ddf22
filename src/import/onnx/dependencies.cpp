#include "import/onnx/dependencies.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_map>

#include "support/arena.h"
#include "support/error.h"

namespace offramp::onnx {
namespace {

std::set<std::string> names_read(const NodeDef& node) {
  std::set<std::string> names = node.captures;
  names.insert(node.inputs.begin(), node.inputs.end());
  return names;
}

using Producers = std::pmr::unordered_map<std::string_view, std::size_t>;

/// As the specification demands, and nearly all models have it.
bool are_in_order(const std::vector<NodeDef>& nodes, const Producers& producers) {
  return std::ranges::all_of(nodes, [&](const NodeDef& node) {
    const auto is_ready = [&](const std::string& name) {
      const auto found = producers.find(name);
      return found == producers.end() || &nodes[found->second] < &node;
    };
    return std::ranges::all_of(node.inputs, is_ready) &&
           std::ranges::all_of(node.captures, is_ready);
  });
}

}  // namespace

std::set<std::string> captures_of(const GraphDef& graph) {
  std::set<std::string> names(graph.outputs.begin(), graph.outputs.end());
  for (const NodeDef& node : std::views::reverse(graph.nodes)) {
    for (const std::string& name : node.outputs) names.erase(name);
    names.merge(names_read(node));
  }
  for (const std::string& name : graph.inputs) names.erase(name);
  for (const auto& [name, tensor] : graph.initializers) names.erase(name);
  return names;
}

std::vector<NodeDef> in_running_order(std::vector<NodeDef> nodes) {
  Arena arena;
  Producers producers(2 * nodes.size(), &arena);
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].outputs) {
      if (!name.empty()) producers.emplace(name, index);
    }
  }
  if (are_in_order(nodes, producers)) return nodes;
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<std::size_t> awaited(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : names_read(nodes[index])) {
      if (!producers.contains(name)) continue;
      readers[producers[name]].push_back(index);
      ++awaited[index];
    }
    if (awaited[index] == 0) ready.push(index);
  }
  std::vector<NodeDef> order;
  while (!ready.empty()) {
    const std::size_t index = ready.top();
    ready.pop();
    order.push_back(std::move(nodes[index]));
    for (const std::size_t reader : readers[index]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    require(awaited[index] == 0, "{} depends on a cycle in the graph", nodes[index].source);
  }
  return order;
}

}  // namespace offramp::onnx
