#include "import/random_keys.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/random.h"
#include "passes/in_place/copier.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::string_view kKeyInput = "offramp_random_key";

bool is_fresh_key(const Node& node) { return node.op.as<ops::FreshKey>() != nullptr; }

bool draws(const Node& node) {
  return is_fresh_key(node) || std::ranges::any_of(node.bodies, [](const auto& body) {
           return any_node(*body, is_fresh_key);
         });
}

/// Copies a graph, and hands out keys as it goes. A body gets its key as one more capture.
class Threading {
 public:
  explicit Threading(const Graph& graph) : graph_(graph), copier_(graph) {}

  Graph model() && {
    const Values& inputs = copier_.result().inputs();
    if (const auto given = std::ranges::find(inputs, kKeyInput, &Value::name);
        given != inputs.end()) {
      return copy(*given);
    }
    const State state = {inputs.size(), graph_.outputs().size(),
                         make_tensor(DType::Int64, {}, Dims{seed_of(graph_)})};
    const std::string name(ops::kRandomState);
    Graph result = copy(add_key_input(name), name);
    result.add_state(state);
    return result;
  }

  Graph body(const Node& node) && {
    const Value* key = add_key_input("random_key");
    builder_.set_source(node.source);
    return copy(node.op.as<ops::If>() ? key : builder_.add(key, copier_.result().inputs()[0]));
  }

 private:
  static std::int64_t seed_of(const Graph& graph) {
    std::int64_t seed = 0;
    const bool is_unseeded = any_node(graph, [&](const Node& node) {
      const auto* key = node.op.as<ops::FreshKey>();
      if (key != nullptr) seed = key->seed;
      return key != nullptr && key->seed == 0;
    });
    return is_unseeded ? 0 : seed;
  }

  const Value* next_key() {
    const Value* key = builder_.add(key_, static_cast<double>(keys_++));
    return builder_.call(ops::Random{}, {key});
  }

  const Value* add_key_input(const std::string& name) {
    return copier_.result().add_input(name, {DType::Int64, {}});
  }

  /// `next` names one more output, if it is not empty: the key of the next call.
  Graph copy(const Value* key, const std::string& next = {}) {
    builder_.set_source(Source{.name = "random_key", .op = "random"});
    // Without this, the keys of neighbouring seeds or iterations would be the same, one node apart.
    key_ = builder_.call(ops::Random{}, {key});
    const Value* next_call = next.empty() ? nullptr : next_key();
    for (const Node& node : graph_.nodes()) {
      builder_.set_source(node.source);
      if (is_fresh_key(node)) {
        copier_.replace(node.output(), next_key());
      } else if (draws(node)) {
        copier_.replace(node, with_key(node));
      } else {
        copier_.copy(node);
      }
    }
    std::vector<Output> outputs = copier_.outputs();
    if (next_call != nullptr) outputs.push_back({next, next_call});
    return std::move(copier_).finish(outputs);
  }

  Node with_key(const Node& original) {
    Node node = {original.op, {}, original.bodies, original.source};
    for (const Value* input : original.inputs) node.inputs.push_back(copier_.copy_of(input));
    node.inputs.push_back(next_key());
    for (auto& body : node.bodies) body = std::make_shared<Graph>(Threading(*body).body(node));
    return node;
  }

  const Graph& graph_;
  passes::Copier copier_;
  Builder builder_{copier_.result()};
  const Value* key_ = nullptr;
  std::int64_t keys_ = 0;
};

}  // namespace

Graph thread_random_keys(Graph graph) {
  return any_node(graph, is_fresh_key) ? Threading(graph).model() : std::move(graph);
}

}  // namespace offramp
