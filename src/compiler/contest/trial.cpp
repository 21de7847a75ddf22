#include "compiler/contest/trial.h"

#include <algorithm>

#include "device/transfer.h"
#include "support/stopwatch.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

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
    : graph_(plan->graph),
      gpu_(settings.gpu),
      stream_(gpu_ != nullptr ? gpu_->create_stream() : nullptr),
      executor_(plan, for_trial(std::move(settings), stream_.get())) {
  take(std::move(inputs));
  call();
  is_bound_ = can_bind(*graph_);
  if (is_bound_) executor_.bind(inputs_, outputs_);
}

void Trial::take(NamedTensors inputs) {
  inputs_ = std::move(inputs);
  if (gpu_ == nullptr) return;
  std::vector<Transfer> transfers;
  for (auto& [name, tensor] : inputs_) {
    if (tensor.device() != Device::Host) continue;
    const Tensor there = allocate_tensor(tensor.dtype(), tensor.shape(), gpu_);
    transfers.push_back({there, std::exchange(tensor, there)});
  }
  upload(*gpu_, transfers);
}

void Trial::switch_to(NamedTensors inputs, const Bindings& sizes) {
  take(std::move(inputs));
  if (!is_bound_) return;
  for (auto& [name, tensor] : outputs_) {
    const Value* output = std::ranges::find(graph_->outputs(), name, &Output::name)->value;
    tensor = allocate_tensor(output->dtype(), evaluate(output->shape(), sizes), gpu_);
  }
  executor_.bind(inputs_, outputs_);
}

Tensor Trial::downloaded(const Tensor& tensor) const {
  Tensor copy(tensor.dtype(), tensor.shape());
  gpu_->copy(copy.data(), tensor.data(), tensor.byte_count(), stream_.get());
  gpu_->synchronize(stream_.get());
  return copy;
}

void Trial::call() {
  if (is_bound_) return executor_.run_bound();
  outputs_ = executor_.run(inputs_);
}

void Trial::start_over() {
  executor_.reset();
  time();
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
    heads.emplace_back(name, head.device() == Device::Gpu ? downloaded(head) : copy_of(head));
  }
  return heads;
}

}  // namespace offramp
