#include "runtime/preparation.h"

#include <algorithm>

#include "tensor/dtype.h"
#include "tensor/elements.h"

namespace offramp {

void reserve_for_stated_sizes(PlanRunner& runner, const Graph& graph, Gpu& gpu) {
  constexpr std::size_t kShareOfFreeMemory = 8;
  const std::map<std::string, Range>& ranges = graph.symbols().ranges();
  Bindings sizes;
  for (const std::string& name : graph.free_symbols()) {
    const Range& range = ranges.at(name);
    const std::int64_t typical = range.opt.value_or(std::max<std::int64_t>(range.min, 1));
    sizes[name] = range.max < kMaxExtent ? range.max : typical;
  }
  const std::size_t budget = gpu.free_memory() / kShareOfFreeMemory;
  const auto room = [&](const auto& size) { return size.second - ranges.at(size.first).min; };
  while (!runner.reserve(sizes, budget)) {
    const auto widest = std::ranges::max_element(sizes, {}, room);
    if (widest == sizes.end() || room(*widest) == 0) return;
    widest->second -= (room(*widest) + 1) / 2;
  }
}

std::optional<Bindings> harmless_sizes(const Plan& plan, const Gpu& gpu) {
  constexpr std::size_t kMostBytes = std::size_t{32} << 20;
  const Graph& graph = *plan.graph;
  const auto has_bodies = [](const Node& node) { return !node.bodies.empty(); };
  if (!gpu.properties().times_kernels || !plan.is_one_graph() ||
      std::ranges::any_of(graph.nodes(), has_bodies)) {
    return std::nullopt;
  }
  Bindings sizes;
  for (const auto& [name, range] : graph.symbols().ranges()) {
    sizes[name] = std::min(std::max<std::int64_t>(range.min, 1), range.max);
  }
  if (graph.symbols().first_broken(sizes) != nullptr) {
    for (const auto& [name, range] : graph.symbols().ranges()) {
      sizes[name] = range.opt.value_or(sizes[name]);
    }
  }
  std::size_t bytes = 0;
  for (const Plan::Buffer& buffer : plan.buffers) {
    const Type& type = buffer.value->type;
    const bool is_passed = buffer.model_input && !plan.input_states[*buffer.model_input];
    if (is_passed || buffer.model_output)
      bytes += byte_count(type.dtype, evaluate(type.shape, sizes));
  }
  return bytes <= kMostBytes ? std::optional(sizes) : std::nullopt;
}

std::vector<Tensor> zero_inputs(const Plan& plan, const Bindings& sizes, Device device,
                                WorkQueue& queue) {
  const Tensor zero = make_tensor(DType::UInt8, {}, Dims{0});
  std::vector<Tensor> inputs;
  for (std::size_t position = 0; position < plan.input_states.size(); ++position) {
    if (plan.input_states[position]) continue;
    const Type& type = plan.graph->inputs()[position]->type;
    const Tensor& input = inputs.emplace_back(allocate_tensor(
        type.dtype, evaluate(type.shape, sizes), device == Device::Gpu ? &queue.gpu() : nullptr));
    const Dims bytes = {static_cast<std::int64_t>(input.byte_count())};
    queue.fill({DType::UInt8, bytes, input.data(), device}, zero);
  }
  return inputs;
}

}  // namespace offramp
