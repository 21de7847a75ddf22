#include "backends/tensorrt/runner.h"

#include <algorithm>

namespace offramp::tensorrt {

void EngineRunner::prepare(const Bindings& sizes, const std::vector<Tensor>& outputs) {
  prepared_for_.reset();
  if (!lease_.execution || !engines_.serves(lease_.profile, sizes)) lease_ = engines_.lease(sizes);
  std::vector<Dims> shapes;
  for (const Shape& shape : engines_.conversion().input_shapes)
    shapes.push_back(evaluate(shape, sizes));
  const Execution::Needs needs = lease_.execution->set_shapes(shapes);
  // If we disagreed, TensorRT would write outside our buffers.
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    require(needs.output_shapes.at(index) == outputs[index].shape(),
            "internal error: TensorRT gives {} the shape {}, where {} was expected",
            in_quotes(engines_.region().outputs()[index].name), needs.output_shapes[index],
            outputs[index].shape());
  }
  scratch_bytes_ = needs.scratch_bytes;
  prepared_for_ = sizes;
}

void EngineRunner::run(Frame& frame) {
  std::vector<Tensor> outputs;
  while (outputs.size() < engines_.region().outputs().size()) {
    outputs.push_back(frame.output(outputs.size()));
  }
  if (std::ranges::all_of(outputs,
                          [](const Tensor& output) { return output.element_count() == 0; })) {
    prepared_for_.reset();
    return;
  }
  if (prepared_for_ != frame.sizes) prepare(frame.sizes, outputs);

  const auto scratch_bytes = static_cast<std::int64_t>(scratch_bytes_);
  const Tensor scratch = frame.scratch.tensor(0, DType::UInt8, {scratch_bytes});
  std::vector<void*> addresses;
  for (const Tensor& input : frame.inputs) addresses.push_back(input.data());
  // The inputs that only carry a size are empty, but TensorRT wants an address all the same.
  addresses.resize(engines_.conversion().input_shapes.size(), scratch.data());
  for (const Tensor& output : outputs) addresses.push_back(output.data());
  lease_.execution->enqueue(addresses, scratch, frame.stream);
}

bool EngineRunner::can_capture(Stream stream) {
  return prepared_for_ && lease_.execution->can_capture(stream);
}

}  // namespace offramp::tensorrt
