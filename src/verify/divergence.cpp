#include "verify/divergence.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/verify.h"
#include "support/log.h"

namespace offramp {
namespace {

// Each node of a part this small is also tried for whether the fault needs it.
constexpr std::size_t kMaxNodesToThin = 24;

/// The least count at which `fails` turns true, given that it is at `most`. Small parts come first,
/// since they compile quickly, and since an error may fade further on.
std::ptrdiff_t least_failing(std::ptrdiff_t most,
                             const std::function<bool(std::ptrdiff_t)>& fails) {
  std::ptrdiff_t passing = 0;
  std::ptrdiff_t failing = most;
  for (std::ptrdiff_t count = 1; count < failing; count *= 2)
    (fails(count) ? failing : passing) = count;
  while (failing - passing > 1) {
    const std::ptrdiff_t middle = (passing + failing) / 2;
    (fails(middle) ? failing : passing) = middle;
  }
  return failing;
}

NodeList ancestry_of_last(const NodeList& nodes) {
  std::unordered_set<const Node*> needed = {nodes.back()};
  for (const Node* node : std::views::reverse(nodes)) {
    if (!needed.contains(node)) continue;
    for (const Value* input : node->inputs) needed.insert(input->producer);
  }
  NodeList kept = nodes;
  std::erase_if(kept, [&](const Node* node) { return !needed.contains(node); });
  return kept;
}

class Search {
 public:
  Search(const Oracle& oracle, const Suspect& suspect, Tolerance tolerance)
      : oracle_(oracle), suspect_(suspect), tolerance_(tolerance) {}

  bool fails(const NodeList& nodes) const {
    const TestCase test = oracle_.cut(nodes);
    if (test.expected.empty() || !is_sound(test.graph)) return false;
    const auto matches = [&](const auto& actual, const auto& expected) {
      return tolerance_.allows(difference(actual.second, expected.second), actual.second.dtype());
    };
    const bool is_right =
        std::ranges::equal(suspect_(test.graph, test.inputs), test.expected, matches);
    log(LogLevel::Info, "{} up to {}: {}", counted(nodes.size(), "node"), nodes.back()->source,
        is_right ? "right" : "wrong");
    return !is_right;
  }

  /// `nodes` fail, and so does the result.
  NodeList shrink(NodeList nodes) const {
    nodes = shortest_head(nodes);
    if (NodeList fewer = ancestry_of_last(nodes); fewer != nodes && fails(fewer)) {
      nodes = std::move(fewer);
    }
    nodes = shortest_head(shortest_tail(nodes));
    if (nodes.size() > kMaxNodesToThin) return nodes;
    for (const Node* node : NodeList(nodes.begin(), nodes.end() - 1)) {
      NodeList fewer = nodes;
      std::erase(fewer, node);
      if (fails(fewer)) nodes = std::move(fewer);
    }
    return nodes;
  }

 private:
  /// A cut may leave a part with an input whose size the part itself finds.
  static bool is_sound(const Graph& graph) {
    try {
      verify(graph);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  NodeList shortest_head(const NodeList& nodes) const {
    const auto head = [&](std::ptrdiff_t count) {
      return NodeList(nodes.begin(), nodes.begin() + count);
    };
    return head(least_failing(std::ssize(nodes), [&](auto count) { return fails(head(count)); }));
  }

  NodeList shortest_tail(const NodeList& nodes) const {
    const auto tail = [&](std::ptrdiff_t count) {
      return NodeList(nodes.end() - count, nodes.end());
    };
    return tail(least_failing(std::ssize(nodes), [&](auto count) { return fails(tail(count)); }));
  }

  const Oracle& oracle_;
  const Suspect& suspect_;
  Tolerance tolerance_;
};

}  // namespace

std::optional<TestCase> find_divergence(const Graph& graph, const NamedTensors& inputs,
                                        const Suspect& suspect, Tolerance tolerance,
                                        const Backends& host) {
  const Oracle oracle(graph, inputs, host);
  const Search search(oracle, suspect, tolerance);
  const NodeList nodes = all_nodes(graph);
  if (!search.fails(nodes)) return std::nullopt;
  return oracle.cut(search.shrink(nodes));
}

}  // namespace offramp
