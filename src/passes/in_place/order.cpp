#include "passes/in_place/order.h"

#include <algorithm>
#include <map>
#include <queue>
#include <unordered_set>

#include "ir/extract.h"
#include "ops/overwrite.h"

namespace offramp::passes {
namespace {

/// Keeps the graph's order, but holds a write back for as long as other nodes can run, if any of
/// them reads its state.
class Orderer {
 public:
  explicit Orderer(const Graph& graph)
      : graph_(graph),
        unread_(count_uses(graph)),
        readers_(graph),
        followers_(graph),
        awaited_(graph),
        is_done_(graph) {
    std::map<std::string, const Node*> definers;
    for (const Node& node : graph.nodes()) {
      const auto follow = [&](const Node* earlier) {
        followers_[earlier].push_back(&node);
        ++awaited_[&node];
      };
      for (const Value* input : node.inputs) {
        readers_[input].push_back(&node);
        if (input->producer != nullptr) follow(input->producer);
      }
      for (const std::string& symbol : node.used_symbols()) {
        if (definers.contains(symbol)) follow(definers[symbol]);
      }
      for (const std::string& symbol : node.defined_symbols()) definers[symbol] = &node;
    }
    for (const Node& node : graph.nodes()) {
      if (awaited_[&node] == 0) make_ready(node);
    }
  }

  WriteOrder run() && {
    const auto is_last_reader = [&](const Node* write) { return unread_[write->input(0)] == 1; };
    while (true) {
      while (!ready_.empty()) {
        const Node& node = graph_.nodes()[ready_.top()];
        ready_.pop();
        add(node);
      }
      const auto write = std::ranges::find_if(held_, is_last_reader);
      if (write == held_.end()) break;
      ready_.push((*write)->number);
      held_.erase(write);
    }
    for (const Node* write : held_) {
      const Value* state = write->input(0);
      while (state->producer != nullptr) state = state->producer->input(0);
      order_.obstacles.insert(state);
    }
    return std::move(order_);
  }

 private:
  void make_ready(const Node& node) {
    const bool is_held = node.op.as<ops::Overwrite>() &&
                         (readers_[node.input(0)].size() > 1 || unread_[node.input(0)] > 1);
    is_held ? held_.push_back(&node) : ready_.push(node.number);
  }

  void add(const Node& node) {
    order_.steps.push_back({&node});
    if (node.op.as<ops::Overwrite>()) order_.steps.back().earlier = still_needed(node.input(0));
    is_done_[&node] = true;
    // No result could put such a node before a write, so its operands must outlast that.
    if (!node.outputs.empty()) {
      for (const Value* input : node.inputs) --unread_[input];
    }
    for (const Node* follower : followers_[&node]) {
      if (--awaited_[follower] == 0) make_ready(*follower);
    }
  }

  /// The values so far that were made from `old`, and that something has yet to read.
  Values still_needed(const Value* old) {
    Values needed;
    std::unordered_set<const Node*> seen;
    for (Values pending = {old}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      for (const Node* reader : readers_[value]) {
        if (!is_done_[reader] || !seen.insert(reader).second) continue;
        if (reader->op.as<ops::Overwrite>()) {
          needed.push_back(reader->outputs.back());
          continue;
        }
        const bool finds_sizes = !reader->defined_symbols().empty();
        for (const Value* result : reader->outputs) {
          if (unread_[result] > 0 || finds_sizes) needed.push_back(result);
          pending.push_back(result);
        }
      }
    }
    return needed;
  }

  const Graph& graph_;
  ValueTable<std::size_t> unread_;  // Uses by the nodes to come, and as an output.
  ValueTable<std::vector<const Node*>> readers_;
  NodeTable<std::vector<const Node*>> followers_;
  NodeTable<std::size_t> awaited_;
  NodeTable<bool> is_done_;
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready_;
  std::vector<const Node*> held_;
  WriteOrder order_;
};

}  // namespace

WriteOrder order_writes(const Graph& graph) { return Orderer(graph).run(); }

}  // namespace offramp::passes
