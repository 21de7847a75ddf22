#include "ops/control.h"

#include "backends/reference/kernels.h"

namespace offramp::reference {
namespace {

/// Makes a body's results the node's, and takes the node's own sizes from their shapes.
void return_results(Call& call, const std::vector<Tensor>& results,
                    const std::vector<NewSize>& sizes) {
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Shape& shape = call.node().output(index)->shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto own = std::ranges::find(sizes, shape[axis].as_symbol(), &NewSize::name);
      if (own != sizes.end()) call.define(*own, results[index].shape()[axis]);
    }
    require(call.output_shape(index) == results[index].shape(),
            "result {} has shape {}, where {} was expected", index, results[index].shape(),
            call.output_shape(index));
    convert_elements(results[index], call.output(index));
  }
}

auto prepare_if(const ops::If& op, const Node& node) {
  const std::shared_ptr<const KernelSequence> if_true = compile_graph(node.bodies[0]);
  const std::shared_ptr<const KernelSequence> if_false = compile_graph(node.bodies[1]);
  return [&op, if_true, if_false](Call& call) {
    const KernelSequence& branch = *call.read<std::int64_t>(0) != 0 ? *if_true : *if_false;
    return_results(call, branch.run(call.inputs().subspan(1), call.sizes()), op.sizes);
  };
}

}  // namespace

void add_control(Kernels& kernels) { kernels.add_factory<ops::If>(prepare_if); }

}  // namespace offramp::reference
