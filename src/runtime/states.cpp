#include "runtime/states.h"

#include <algorithm>

#include "ops/random.h"
#include "runtime/signature.h"
#include "support/entropy.h"
#include "tensor/dtype.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

std::vector<std::size_t> replaced_by(const Plan& plan) {
  std::vector<bool> is_in_place(plan.graph->states().size());
  for (const Plan::Write& write : plan.writes) {
    if (const auto state = plan.input_states[write.input]) is_in_place[*state] = true;
  }
  std::vector<std::size_t> replaced;
  for (std::size_t index = 0; index < is_in_place.size(); ++index) {
    const State& state = plan.graph->states()[index];
    const Value* next = plan.graph->outputs()[state.output].value;
    if (!is_in_place[index] && next != plan.graph->inputs()[state.input]) replaced.push_back(index);
  }
  return replaced;
}

/// `initial` has the shape of `to`, or is the one value of all its elements.
void set_to_initial(const Tensor& to, const Tensor& initial, WorkQueue& queue) {
  initial.shape() == to.shape() ? queue.copy(initial, to) : queue.fill(to, initial);
}

Tensor first_key(const Tensor& models, std::optional<std::int64_t> seed) {
  if (!seed && *models.data<std::int64_t>() != 0) return models;
  return make_tensor(DType::Int64, {}, Dims{seed ? *seed : fresh_seed()});
}

Tensor row_of(const Tensor& x, std::int64_t row) {
  const Dims shape(x.shape().begin() + 1, x.shape().end());
  return {x.dtype(), shape, x.data() + row * byte_count(x.dtype(), shape), x.device()};
}

/// A state of one element among larger ones, such as a count of steps, belongs to no row.
std::vector<std::size_t> states_with_rows(const std::vector<Port>& ports) {
  const auto is_large = [](const Port& port) { return element_count(port.shape) > 1; };
  const bool has_large = std::ranges::any_of(ports, is_large);
  std::vector<std::size_t> chosen;
  for (std::size_t index = 0; index < ports.size(); ++index) {
    const Port& port = ports[index];
    if (has_large ? !is_large(port) : port.shape.empty()) continue;
    chosen.push_back(index);
    const Port& first = ports[chosen[0]];
    require(port.shape[0] == first.shape[0],
            "the states do not have the same rows: {} has shape {}, and {} has {}\n"
            "  hint: name those whose first axis you mean",
            in_quotes(first.name), first.shape, in_quotes(port.name), port.shape);
  }
  require(!chosen.empty(), "the model has no state with rows");
  return chosen;
}

}  // namespace

States::States(const Plan& plan, WorkQueue& queue) : replaced_(replaced_by(plan)) {
  Gpu* gpu = plan.uses_gpu() ? &queue.gpu() : nullptr;
  for (const Port& port : state_ports(*plan.graph)) {
    const Tensor memory = allocate_tensor(port.dtype, port.shape, gpu);
    tensors_.push_back({memory, memory});
  }
  for (const std::size_t state : replaced_) {
    tensors_[state][1] = allocate_tensor(present(state).dtype(), present(state).shape(), gpu);
  }
}

bool States::suit(const Plan& plan) const {
  return (present(0).device() == Device::Gpu) == plan.uses_gpu() && replaced_ == replaced_by(plan);
}

void States::commit(WorkQueue& queue) {
  if (is_pinned_) {
    for (const std::size_t state : replaced_) queue.copy(next(state), present(state));
  } else if (!replaced_.empty()) {
    side_ = 1 - side_;
  }
}

void States::reset(const Graph& graph, WorkQueue& queue, std::optional<std::int64_t> seed) const {
  for (std::size_t state = 0; state < tensors_.size(); ++state) {
    const auto& [input, output, initial] = graph.states()[state];
    if (graph.inputs()[input]->name == ops::kRandomState) {
      queue.fill(present(state), first_key(initial, seed));
    } else {
      set_to_initial(present(state), initial, queue);
    }
  }
}

void States::reset_rows(const Graph& graph, std::span<const std::int64_t> rows,
                        std::span<const std::string> named, WorkQueue& queue) const {
  const std::vector<Port> ports = state_ports(graph);
  std::vector<std::size_t> chosen;
  if (named.empty()) chosen = states_with_rows(ports);
  for (const std::string& name : named) chosen.push_back(find_state(graph, name));
  for (const std::size_t state : chosen) {
    const Port& port = ports[state];
    require(bit_width(port.dtype) >= 8, "state {} holds {}, whose rows cannot be reset apart",
            in_quotes(port.name), port.dtype);
    for (const std::int64_t row : rows) {
      require(!port.shape.empty() && row >= 0 && row < port.shape[0],
              "state {} has shape {}, so it has no row {}", in_quotes(port.name), port.shape, row);
    }
  }
  for (const std::size_t state : chosen) {
    const Tensor& initial = graph.states()[state].initial;
    for (const std::int64_t row : rows) {
      set_to_initial(row_of(present(state), row),
                     initial.shape().empty() ? initial : row_of(initial, row), queue);
    }
  }
}

Settlement::Repair putting_back(const Tensor& replaced, const Tensor& places, const Tensor& state) {
  const std::size_t bytes = replaced.byte_count();
  return {state.data(), replaced.data(), bytes, places.data<std::int64_t>(),
          bytes / std::max<std::size_t>(places.element_count(), 1)};
}

std::vector<Port> state_ports(const Graph& graph) {
  constexpr std::string_view kPrefix = "state:";
  std::vector<Port> ports;
  for (const State& state : graph.states()) {
    const Value& input = *graph.inputs()[state.input];
    const std::size_t start = input.name.starts_with(kPrefix) ? kPrefix.size() : 0;
    ports.push_back(port_of(input.name.substr(start), input.type));
  }
  return ports;
}

std::size_t find_state(const Graph& graph, const std::string& name) {
  std::vector<std::string> others;
  for (const Port& port : state_ports(graph)) {
    if (port.name == name) return others.size();
    others.push_back(in_quotes(port.name));
  }
  fail("the model has no state {}; its states are {}", in_quotes(name),
       others.empty() ? "none" : fmt::to_string(fmt::join(others, ", ")));
}

}  // namespace offramp
