// What an Executor does with a call on a stream that its caller is capturing into a CUDA graph.

#include <algorithm>

#include "runtime/executor.h"
#include "support/replacing.h"

namespace offramp {
namespace {

constexpr std::string_view kRefusal = "this call cannot be captured in a CUDA graph";

}  // namespace

std::shared_ptr<void> Executor::join_capture() {
  // The default stream cannot be captured.
  const bool can_be = settings_.stream.value_or(nullptr) != nullptr && plan_->uses_gpu();
  return can_be ? gpu().join_capture(stream()) : nullptr;
}

void Executor::expect_recordable(const Call& call) const {
  for (const Plan::Stage& stage : plan_->stages) {
    require(stage.is_captured, "{}, since it {} in the region {}", kRefusal,
            stage.device == Device::Host ? "runs on the CPU" : "needs the host",
            in_quotes(stage.steps[0].name));
  }
  require(!settings_.waits_for_verdict || !verdict_, "{}, since the option checked makes it wait",
          kRefusal);
  const auto is_on_host = [](const Tensor& x) {
    return x.device() == Device::Host && x.data() != nullptr;
  };
  require(call.returns_early && std::ranges::none_of(call.arguments.inputs, is_on_host),
          "{}, since some of its tensors are not on the GPU", kRefusal);
}

// Runners allocate and compile when they first meet a shape, which no graph can hold. What they
// read is not there yet, and what they write is nobody's.
void Executor::rehearse(Call& call) {
  const std::shared_ptr<void> stage_stream = gpu().create_stream();
  const Replacing on_stage(settings_.stream, std::optional(stage_stream.get()));
  const Replacing unqueued(has_queued_work_, false);
  run_stages(call);
  for (std::size_t output = 0; output < plan_->outputs.size(); ++output) {
    source_of(output, call, Device::Gpu);
  }
  gpu().synchronize(stream());
  for (const auto& [step, runner] : direct_runners_) {
    require(runner->can_capture(stream()), "{}, since the region {} cannot", kRefusal,
            in_quotes(step->name));
  }
}

void Executor::record(Call& call) {
  expect_recordable(call);

  // The graph freezes memory and runners, so it gets its own, which no later call touches.
  struct Recording {
    std::shared_ptr<const Plan> plan;
    std::shared_ptr<Status> status;
    std::map<const Plan::Step*, std::unique_ptr<Runner>> runners = {};
    std::optional<Memory> memory = std::nullopt;
    States states = {};
    Tensor stop = {};
    MappedWord stop_for_host = {};
    std::map<std::size_t, Tensor> uploaded_outputs = {};
  };
  const auto recording = std::make_shared<Recording>(Recording{plan_, status_});
  settings_.kept_for_graphs->add(recording);
  const auto swap_with_recording = [&](void* /*unused*/ = nullptr) {
    std::swap(direct_runners_, recording->runners);
    std::swap(gpu_memory_, recording->memory);
  };
  swap_with_recording();
  const std::shared_ptr<void> restoring(nullptr, swap_with_recording);

  scripts_ = {};
  script_.reset();
  states_.pin();
  Call recorded = call;
  recorded.is_recorded = true;
  recorded.is_bound = false;
  rehearse(recorded);
  run_stages(recorded);
  deliver(recorded);
  commit_state();
  buffers_.clear();
  has_queued_work_ = false;
  call.outputs = recorded.outputs;

  recording->states = states_;
  recording->stop = stop_;
  recording->stop_for_host = stop_for_host_;
  recording->uploaded_outputs = uploaded_outputs_;
}

}  // namespace offramp
