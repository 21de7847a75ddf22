#include "backends/tensorrt/runner.h"

#include <algorithm>

#include "backends/tensorrt/invocation.h"
#include "backends/tensorrt/layer_names.h"
#include "backends/tensorrt/messages.h"

namespace offramp::tensorrt {
namespace {

// A first call that takes longer than this has compiled kernels.
constexpr std::chrono::milliseconds kCompilingTime(100);

}  // namespace

bool EngineRunner::enqueue_engine(Frame& frame, bool is_profiled) try {
  std::vector<Tensor> outputs;
  while (outputs.size() < engines_.region().outputs().size()) {
    outputs.push_back(frame.output(outputs.size()));
  }
  if (std::ranges::count(outputs, 0, &Tensor::element_count) == std::ssize(outputs)) {
    prepared_for_.reset();
    return false;
  }
  const bool has_new_sizes = prepared_for_ != frame.sizes;
  if (has_new_sizes) {
    prepared_for_.reset();
    choice_ = engines_.choose(frame.sizes);
    renewal_.before_new_shapes(engines_.settings(), frame.stream, [&] {
      executions_.clear();
      executions_[choice_] = engines_.take_execution(choice_);
    });
    if (!executions_[choice_]) executions_[choice_] = engines_.take_execution(choice_);
  }
  const auto start = std::chrono::steady_clock::now();
  if (has_new_sizes) {
    scratch_bytes_ = set_sizes(execution(), engines_.conversion(), frame.sizes, outputs);
    prepared_for_ = frame.sizes;
  }
  const Tensor scratch = frame.scratch.tensor(0, DType::UInt8, {scratch_bytes_});
  if (is_profiled) execution().start_profiling();
  enqueue(execution(), engines_.conversion(), frame.inputs, outputs, scratch, frame.stream);
  if (has_new_sizes && std::chrono::steady_clock::now() - start > kCompilingTime) {
    engines_.keep_kernels(choice_.first);
  }
  return true;
} catch (const Error& error) {
  throw_if_out_of_memory(error, find_gpu(engines_.settings().device));
  throw;
}

void EngineRunner::run(Frame& frame) { enqueue_engine(frame, /*is_profiled=*/false); }

std::vector<LayerTime> EngineRunner::profile(Frame& frame) {
  std::vector<LayerTime> times;
  if (!enqueue_engine(frame, /*is_profiled=*/true)) return times;
  for (const auto& [name, milliseconds] : execution().take_layer_times()) {
    times.push_back({name, {}, milliseconds});
  }
  attribute_layers(times, execution().describe_layers(), engines_.conversion().network,
                   engines_.region());
  return times;
}

bool EngineRunner::can_capture(Stream stream) {
  return prepared_for_ && engines_.settings().is_capturable && execution().can_capture(stream);
}

}  // namespace offramp::tensorrt
