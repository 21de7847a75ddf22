#include "backends/tensorrt/runner.h"

#include <algorithm>

#include "backends/tensorrt/invocation.h"
#include "backends/tensorrt/layer_names.h"

namespace offramp::tensorrt {

bool EngineRunner::enqueue_engine(Frame& frame, bool is_profiled) {
  std::vector<Tensor> outputs;
  while (outputs.size() < engines_.region().outputs().size()) {
    outputs.push_back(frame.output(outputs.size()));
  }
  if (std::ranges::count(outputs, 0, &Tensor::element_count) == std::ssize(outputs)) {
    prepared_for_.reset();
    return false;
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
  if (is_profiled) lease_.execution->start_profiling();
  enqueue(*lease_.execution, engines_.conversion(), frame.inputs, outputs, scratch, frame.stream);
  return true;
}

void EngineRunner::run(Frame& frame) { enqueue_engine(frame, /*is_profiled=*/false); }

std::vector<LayerTime> EngineRunner::profile(Frame& frame) {
  std::vector<LayerTime> times;
  if (!enqueue_engine(frame, /*is_profiled=*/true)) return times;
  for (const auto& [name, milliseconds] : lease_.execution->take_layer_times()) {
    times.push_back({name, {}, milliseconds});
  }
  attribute_layers(times, lease_.execution->describe_layers(), engines_.conversion().network,
                   engines_.region());
  return times;
}

bool EngineRunner::can_capture(Stream stream) {
  return prepared_for_ && lease_.execution->can_capture(stream);
}

}  // namespace offramp::tensorrt
