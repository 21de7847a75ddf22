#include "precision/interpreter.h"

#include "backends/compile_context.h"
#include "ir/states.h"
#include "runtime/signature.h"

namespace offramp::precision {

Interpreter::Interpreter(const Graph& graph, Backends backends, Observer observer)
    : graph_(graph),
      backends_(std::move(backends)),
      observer_(std::move(observer)),
      sequence_({std::shared_ptr<void>(), &graph},
                [this](const Node& node) { return make_kernel(node); }) {}

std::shared_ptr<Executable> Interpreter::compile_alone(const Node& node) const {
  const auto part = std::make_shared<Graph>(graph_.empty_part());
  Node copy = node;
  for (const Value*& input : copy.inputs) {
    input = input->constant ? part->add_constant(*input->constant)
                            : part->add_input(std::to_string(part->inputs().size()), input->type);
  }
  const Node& added = part->add_node(std::move(copy), types_of(node.outputs));
  for (const Value* output : added.outputs) part->add_output("", output);
  for (const auto& backend : backends_) {
    if (backend->device() != Device::Host || !backend->supports(added)) continue;
    try {
      return backend->compile(part, {});
    } catch (const BuildError&) {
      continue;
    }
  }
  fail("{} cannot be run on the CPU", node.source);
}

Kernel Interpreter::make_kernel(const Node& node) {
  const std::shared_ptr<Executable> executable = compile_alone(node);
  const std::shared_ptr<Runner> runner(executable->create_runner().release(),
                                       [executable](const Runner* done) { delete done; });
  return [this, &node, runner](Frame& frame) {
    std::vector<Tensor> inputs;
    for (std::size_t index = 0; index < frame.inputs.size(); ++index) {
      if (!node.input(index)->constant) inputs.push_back(frame.inputs[index]);
    }
    std::vector<Tensor> results(node.outputs.size());
    const auto output = [&](std::size_t index) { return results[index] = frame.output(index); };
    Frame alone = {inputs, output, frame.sizes, scratch_};
    runner->run(alone);
    if (observer_) observer_({node, frame.inputs, results, frame.sizes});
  };
}

NamedTensors Interpreter::run(const NamedTensors& inputs) {
  const Signature signature(graph_);
  Signature::Arguments arguments = signature.check_inputs(inputs);
  for (const State& state : graph_.states()) {
    arguments.inputs[state.input] = initial_value(graph_, state);
  }
  const std::vector<Tensor> results = sequence_.run(arguments.inputs, arguments.sizes);
  NamedTensors outputs;
  for (const std::size_t position : signature.output_positions()) {
    outputs.emplace_back(graph_.outputs()[position].name, results[position]);
  }
  return outputs;
}

}  // namespace offramp::precision
