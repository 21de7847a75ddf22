#include "backends/reference/reference.h"

#include "backends/reference/kernels.h"
#include "ops/elementwise.h"
#include "ops/parts.h"
#include "tensor/elements.h"

namespace offramp::reference {
namespace {

Kernels all_families() {
  Kernels kernels;
  add_activation(kernels);
  add_attention(kernels);
  add_control(kernels);
  add_elementwise(kernels);
  add_experts(kernels);
  add_factorization(kernels);
  add_indexing(kernels);
  add_linear(kernels);
  add_movement(kernels);
  add_normalization(kernels);
  add_paged_attention(kernels);
  add_random(kernels);
  add_reduction(kernels);
  add_sampling(kernels);
  add_selection(kernels);
  add_signal(kernels);
  add_sizes(kernels);
  add_sorting(kernels);
  add_window(kernels);
  return kernels;
}

const Kernels& kernels() {
  static const Kernels& table = *new Kernels(all_families());
  return table;
}

Kernel kernel_from_parts(const Node& composite, const Symbols& symbols) {
  const std::shared_ptr parts =
      compile_graph(std::make_shared<Graph>(parts_of(composite, symbols)));
  return [parts, &composite](Frame& frame) {
    std::vector<Tensor> inputs;
    for (std::size_t index = 0; index < frame.inputs.size(); ++index) {
      if (!composite.input(index)->constant) inputs.push_back(frame.inputs[index]);
    }
    const std::vector<Tensor> results = parts->run(inputs, frame.sizes);
    for (std::size_t index = 0; index < results.size(); ++index) {
      convert_elements(results[index], frame.output(index));
    }
  };
}

class ReferenceBackend final : public Backend {
 public:
  std::string_view name() const override { return kName; }

  Support supports(const Node& node) const override {
    if (has_kernel(node.op) || node.op.is_composite()) return accepted();
    return declined("it has no kernel for {}", node.op.label());
  }

  // Without a broadcast, an elementwise kernel walks memory and never looks at the axes.
  LayoutRule layout_rule(const Node& node) const override {
    const auto is_plain = [&](const Value* input) {
      return input->shape() == node.output()->shape() || product(input->shape()) == 1;
    };
    const bool uniform =
        node.op.facts().is_elementwise && std::ranges::all_of(node.inputs, is_plain);
    return uniform ? LayoutRule::Uniform : LayoutRule::RowMajor;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& /*context*/) const override {
    return compile_graph(region);
  }
};

}  // namespace

std::unique_ptr<KernelSequence> compile_graph(const std::shared_ptr<const Graph>& graph) {
  return std::make_unique<KernelSequence>(graph, [&](const Node& node) {
    // Such a composite was left whole for a back end that has since given it up.
    const bool needs_parts = node.op.is_composite() && !has_kernel(node.op);
    return needs_parts ? kernel_from_parts(node, graph->symbols()) : kernels().make(node);
  });
}

std::shared_ptr<const Backend> backend() { return std::make_shared<ReferenceBackend>(); }

bool has_kernel(const Op& op) { return kernels().has(op); }

std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& inputs) {
  auto graph = std::make_shared<Graph>();
  Node node = {op, {}};
  for (const std::string& name : node.defined_symbols()) graph->symbols().declare(name);
  for (const Tensor& input : inputs) node.inputs.push_back(graph->add_constant({input}));
  const Node& added = graph->add_node(std::move(node));

  Bindings sizes;
  Slots scratch;
  std::vector<Tensor> outputs(added.outputs.size());
  const auto output = [&](std::size_t index) {
    const Type& type = added.output(index)->type;
    if (outputs[index].data() == nullptr) {
      outputs[index] = {type.dtype, offramp::evaluate(type.shape, sizes)};
    }
    return outputs[index];
  };
  Frame frame = {inputs, output, sizes, scratch};
  kernels().make(added)(frame);
  return outputs;
}

}  // namespace offramp::reference
