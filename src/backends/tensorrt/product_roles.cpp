#include "backends/tensorrt/product_roles.h"

#include <unordered_set>

#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/linear.h"
#include "ops/window.h"

namespace offramp::tensorrt {
namespace {

/// The nodes that read each value. Null stands for an output of the graph.
class Readers {
 public:
  explicit Readers(const Graph& graph) {
    for (const Output& output : graph.outputs()) readers_[output.value].push_back(nullptr);
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs) readers_[input].push_back(&node);
    }
  }

  /// The only reader of the node's result, or null.
  const Node* after(const Node& node) {
    const std::vector<const Node*>& all = readers_[node.output()];
    return all.size() == 1 ? all[0] : nullptr;
  }

 private:
  std::unordered_map<const Value*, std::vector<const Node*>> readers_;
};

bool lacks_choice(const Node& scores, Readers& readers) {
  if (!scores.op.as<ops::MatMul>() || bit_width(scores.output()->dtype()) != 16) return false;
  const Node* step = readers.after(scores);
  if (step != nullptr && step->op.as<ops::Select>()) return false;
  while (step != nullptr && ops::is_elementwise(step->op)) step = readers.after(*step);
  if (step == nullptr || !step->op.as<ops::Softmax>()) return false;
  const Node* mean = readers.after(*step);
  return mean != nullptr && mean->op.as<ops::MatMul>() != nullptr;
}

}  // namespace

bool is_product(const Node& node) {
  return node.op.as<ops::MatMul>() || node.op.as<ops::Convolution>() ||
         node.op.as<ops::Deconvolution>();
}

ProductRoles find_product_roles(const Graph& graph) {
  ProductRoles roles;
  Readers readers(graph);
  std::unordered_set<const Value*> mixed;
  for (const Node& node : graph.nodes()) {
    bool mixes = is_product(node);
    for (const Value* input : node.inputs) {
      const bool is_mixed = mixed.contains(input);
      mixes = mixes || is_mixed;
      if (is_product(node) && !is_mixed && !input->constant) roles[&node].meets_infinities = true;
    }
    if (mixes) mixed.insert(node.outputs.begin(), node.outputs.end());
    if (lacks_choice(node, readers)) roles[&node].lacks_choice = true;
  }
  return roles;
}

}  // namespace offramp::tensorrt
