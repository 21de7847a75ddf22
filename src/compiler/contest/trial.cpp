#include "compiler/contest/trial.h"

#include <algorithm>

#include "support/stopwatch.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

// The first call runs directly and the second captures. Scratch memory that grew costs one more.
constexpr int kWarmUpCalls = 3;

Executor::Settings for_trial(Executor::Settings settings, Stream stream) {
  if (stream != nullptr) settings.stream = stream;
  settings.freezes_state = true;
  settings.ignores_faults = true;
  return settings;
}

bool can_bind(const Graph& graph) {
  std::set<std::string> needed;
  for (const Type& type : graph.output_types()) {
    for (const Size& extent : type.shape) extent.collect_symbols(needed);
  }
  return std::ranges::includes(graph.free_symbols(), needed);
}

}  // namespace

Trial::Trial(const std::shared_ptr<const Plan>& plan, NamedTensors inputs,
             Executor::Settings settings)
    : gpu_(settings.gpu),
      stream_(gpu_ != nullptr ? gpu_->create_stream() : nullptr),
      inputs_(std::move(inputs)),
      executor_(plan, for_trial(std::move(settings), stream_.get())) {
  if (gpu_ != nullptr) {
    for (auto& [name, tensor] : inputs_) tensor = copied(tensor, gpu_);
  }
  call();
  is_bound_ = can_bind(*plan->graph);
  if (is_bound_) executor_.bind(inputs_, outputs_);
}

Tensor Trial::copied(const Tensor& tensor, Gpu* destination) const {
  Tensor copy = allocate_tensor(tensor.dtype(), tensor.shape(), destination);
  gpu_->copy(copy.data(), tensor.data(), tensor.byte_count(), stream_.get());
  gpu_->synchronize(stream_.get());
  return copy;
}

void Trial::call() {
  if (is_bound_) return executor_.run_bound();
  outputs_ = executor_.run(inputs_);
}

void Trial::warm_up() {
  for (int index = 0; index < kWarmUpCalls; ++index) call();
  if (gpu_ != nullptr) gpu_->synchronize(stream_.get());
}

double Trial::time(int calls) {
  const auto work = [&] {
    for (int index = 0; index < calls; ++index) call();
  };
  return (gpu_ != nullptr ? gpu_->time(stream_.get(), work) : milliseconds_for(work)) / calls;
}

NamedTensors Trial::outputs(std::int64_t limit) const {
  NamedTensors heads;
  for (const auto& [name, tensor] : outputs_) {
    const Tensor head(tensor.dtype(), {std::min(limit, tensor.element_count())}, tensor.data(),
                      tensor.device());
    heads.emplace_back(name, head.device() == Device::Gpu ? copied(head, nullptr) : copy_of(head));
  }
  return heads;
}

}  // namespace offramp
