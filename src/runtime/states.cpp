#include "runtime/states.h"

namespace offramp {

States::States(const Graph& graph, Gpu* gpu) {
  for (const State& state : graph.states()) {
    const auto allocate = [&] {
      return allocate_tensor(state.initial.dtype(), state.initial.shape(), gpu);
    };
    const bool changes = graph.outputs()[state.output].value != graph.inputs()[state.input];
    const Tensor first = allocate();
    tensors_.push_back({first, changes ? allocate() : first});
  }
}

}  // namespace offramp
