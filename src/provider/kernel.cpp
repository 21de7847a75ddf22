#include "provider/kernel.h"

#include <algorithm>

#include "compiler/compiled_model.h"
#include "provider/graph_reader.h"
#include "provider/tensors.h"

namespace offramp::provider {
namespace {

std::vector<std::size_t> positions_of(const std::vector<std::string>& wanted,
                                      const std::vector<std::string>& among) {
  std::vector<std::size_t> positions;
  for (const std::string& name : wanted) {
    const auto found = std::ranges::find(among, name);
    require(found != among.end(), "ONNX Runtime does not pass {} to Offramp", in_quotes(name));
    positions.push_back(found - among.begin());
  }
  return positions;
}

}  // namespace

Kernel::Kernel(const Part& part, Ort::ConstNode fused)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      model_(part.model),
      inputs_(positions_of(part.inputs, names_of(fused.GetInputs()))),
      outputs_(positions_of(part.outputs, names_of(fused.GetOutputs()))) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = Guarded<&Kernel::compute>::call;
}

// It waits for its work. So a fault in the data fails the run that had it, and whatever ONNX
// Runtime frees afterwards is of no more use to any stream.
void Kernel::compute(void* /*state*/, OrtKernelContext* call) {
  const Ort::KernelContext context(call);
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const std::size_t input : inputs_) inputs.push_back(view_of(context.GetInput(input)));
  const auto find_output = [&](std::size_t output, const Dims& shape) {
    return view_of(context.GetOutput(outputs_[output], shape));
  };
  Stream stream = context.GetGPUComputeStream();
  model_->borrow_executor(stream != nullptr ? std::optional(stream) : std::nullopt)
      ->run_to(inputs, find_output);
}

}  // namespace offramp::provider
