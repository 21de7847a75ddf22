#include "runtime/states.h"

namespace offramp {

States::States(const Graph& graph, Gpu* gpu) {
  for (const State& state : graph.states()) {
    const auto allocate = [&] {
      const Value* input = graph.inputs()[state.input];
      return allocate_tensor(input->dtype(), evaluate(input->shape()), gpu);
    };
    const bool changes = graph.outputs()[state.output].value != graph.inputs()[state.input];
    const Tensor first = allocate();
    tensors_.push_back({first, changes ? allocate() : first});
  }
}

std::vector<std::pair<Tensor, Tensor>> States::changing() const {
  std::vector<std::pair<Tensor, Tensor>> pairs;
  for (std::size_t state = 0; state < tensors_.size(); ++state) {
    if (present(state).data() != next(state).data())
      pairs.emplace_back(present(state), next(state));
  }
  return pairs;
}

}  // namespace offramp
