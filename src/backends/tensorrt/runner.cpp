#include "backends/tensorrt/runner.h"

#include <algorithm>

#include "backends/tensorrt/invocation.h"

namespace offramp::tensorrt {

void EngineRunner::run(Frame& frame) {
  std::vector<Tensor> outputs;
  while (outputs.size() < engines_.region().outputs().size()) {
    outputs.push_back(frame.output(outputs.size()));
  }
  if (std::ranges::count(outputs, 0, &Tensor::element_count) == std::ssize(outputs)) {
    prepared_for_.reset();
    return;
  }
  if (prepared_for_ != frame.sizes) {
    prepared_for_.reset();
    if (!lease_.execution || !engines_.serves(lease_.profile, frame.sizes)) {
      lease_ = engines_.lease(frame.sizes);
    }
    scratch_bytes_ = set_sizes(*lease_.execution, engines_.conversion(), frame.sizes, outputs);
    prepared_for_ = frame.sizes;
  }
  const Tensor scratch = frame.scratch.tensor(0, DType::UInt8, {scratch_bytes_});
  enqueue(*lease_.execution, engines_.conversion(), frame.inputs, outputs, scratch, frame.stream);
}

bool EngineRunner::can_capture(Stream stream) {
  return prepared_for_ && lease_.execution->can_capture(stream);
}

}  // namespace offramp::tensorrt
