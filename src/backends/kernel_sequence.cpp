#include "backends/kernel_sequence.h"

#include <unordered_map>

#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/trace.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

class SequenceRunner final : public Runner {
 public:
  explicit SequenceRunner(const KernelSequence& sequence) : sequence_(sequence) {}
  void run(Frame& frame) override { sequence_.run(frame); }

  std::vector<LayerTime> profile(Frame& frame) override {
    std::vector<LayerTime> times;
    // The host's clock says nothing of work that is queued on a GPU.
    if (frame.stream == nullptr) sequence_.run(frame, &times);
    return times;
  }

 private:
  const KernelSequence& sequence_;
};

}  // namespace

KernelSequence::KernelSequence(std::shared_ptr<const Graph> graph,
                               const std::function<Kernel(const Node&)>& make_kernel)
    : graph_(std::move(graph)) {
  std::unordered_map<const Value*, std::size_t> numbers;
  const auto number = [&](const Value* value) {
    const auto [entry, is_new] = numbers.emplace(value, numbers.size());
    if (is_new) initial_values_.push_back(value->constant ? value->constant->tensor : Tensor());
    return entry->second;
  };
  for (const Value* input : graph_->inputs()) number(input);

  std::unordered_map<const Value*, std::size_t> written_outputs;
  for (std::size_t index = 0; index < graph_->outputs().size(); ++index) {
    const Value* value = graph_->outputs()[index].value;
    if (value->producer == nullptr || !written_outputs.emplace(value, index).second) {
      copied_outputs_.emplace_back(index, number(value));
    }
  }

  std::vector<Lifetime> lifetimes;
  std::unordered_map<const Value*, std::size_t> lifetime_of;
  for (const Node& node : graph_->nodes()) {
    Step step = {.node = &node, .kernel = make_kernel(node)};
    step.defines_sizes = !node.defined_symbols().empty();
    for (const Value* input : node.inputs) {
      step.inputs.push_back(number(input));
      if (lifetime_of.contains(input)) lifetimes[lifetime_of[input]].last = steps_.size();
    }
    for (const Value* output : node.outputs) {
      Result& result = step.results.emplace_back();
      result.value = number(output);
      if (written_outputs.contains(output)) {
        result.output = written_outputs[output];
      } else {
        lifetime_of[output] = lifetimes.size();
        lifetimes.push_back({steps_.size(), steps_.size()});
      }
    }
    steps_.push_back(std::move(step));
  }

  const std::vector<std::size_t> slots = assign_slots(lifetimes);
  auto slot = slots.begin();
  for (Step& step : steps_) {
    for (Result& result : step.results) {
      if (!result.output) result.slot = *slot++;
    }
  }
}

void KernelSequence::run_step(const Step& step, std::vector<Tensor>& values, Frame& frame) const {
  std::vector<Tensor> inputs;
  inputs.reserve(step.inputs.size());
  for (const std::size_t input : step.inputs) inputs.push_back(values[input]);
  const auto output = [&](std::size_t index) {
    const Result& result = step.results.at(index);
    const Type& type = step.node->output(index)->type;
    return values[result.value] = result.output
                                      ? frame.output(*result.output)
                                      : frame.scratch.tensor(result.slot, type.dtype,
                                                             evaluate(type.shape, frame.sizes));
  };
  Frame node_frame = {inputs, output, frame.sizes, frame.scratch, frame.stream, frame.is_captured};
  step.kernel(node_frame);
  if (step.defines_sizes) graph_->symbols().check(frame.sizes);
}

void KernelSequence::run(Frame& frame, std::vector<LayerTime>* times) const {
  std::vector<Tensor> values = initial_values_;
  std::ranges::copy(frame.inputs, values.begin());
  check_interrupt();  // A loop's body may have no steps.
  for (const Step& step : steps_) {
    check_interrupt();
    const std::string& name = step.node->source->name;
    const TraceRange range(name);
    try {
      if (times == nullptr) {
        run_step(step, values, frame);
      } else {
        const double taken = milliseconds_for([&] { run_step(step, values, frame); });
        times->push_back({step.node->op.label(), std::vector(name.empty() ? 0 : 1, name), taken});
      }
    } catch (const Error& error) {
      fail("{}: {}", step.node->source, error.what());
    }
  }
  for (const auto& [output, value] : copied_outputs_) {
    convert_elements(values[value], frame.output(output));
  }
}

std::vector<Tensor> KernelSequence::run(std::span<const Tensor> inputs, Bindings sizes) const {
  graph_->symbols().check(sizes);
  std::vector<Tensor> outputs(graph_->outputs().size());
  const auto output = [&](std::size_t index) {
    const Type& type = graph_->outputs()[index].value->type;
    if (outputs[index].data() == nullptr)
      outputs[index] = {type.dtype, evaluate(type.shape, sizes)};
    return outputs[index];
  };
  Slots scratch;
  Frame frame = {inputs, output, sizes, scratch};
  run(frame);
  return outputs;
}

std::unique_ptr<Runner> KernelSequence::create_runner() {
  return std::make_unique<SequenceRunner>(*this);
}

}  // namespace offramp
