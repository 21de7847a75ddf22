#include "ir/constants.h"

namespace offramp {

void for_each_constant(const Graph& graph, const std::function<void(const Constant&)>& visit) {
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      if (input->constant) visit(*input->constant);
    }
    for (const auto& body : node.bodies) for_each_constant(*body, visit);
  }
  for (const Output& output : graph.outputs()) {
    if (output.value->constant) visit(*output.value->constant);
  }
}

std::vector<std::string> weights_in(const Origin& origin) {
  std::set<const Origin*> seen;
  std::vector<const Origin*> order;
  collect_origins(origin, seen, order);
  std::vector<std::string> names;
  for (const Origin* part : order) {
    if (part->weight) names.push_back(*part->weight);
  }
  return names;
}

}  // namespace offramp
