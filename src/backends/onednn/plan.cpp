#include "backends/onednn/plan.h"

#include <algorithm>

#include "support/interrupt.h"
#include "support/stopwatch.h"
#include "support/trace.h"

namespace offramp::onednn {
namespace {

LayerTime layer_time(const std::vector<const Node*>& nodes, double milliseconds) {
  LayerTime time = {.kernel = nodes.empty() ? "copy" : "", .milliseconds = milliseconds};
  for (const Node* node : nodes) {
    time.kernel += (time.kernel.empty() ? "" : "+") + node->op.label();
    const std::string& name = node->source->name;
    if (!name.empty() && std::ranges::count(time.nodes, name) == 0) time.nodes.push_back(name);
  }
  return time;
}

}  // namespace

View Plan::add_buffer(Home home, std::size_t index, const Dims& shape, const Axes& order) {
  buffers_.push_back({home, index, element_count(shape)});
  memory_.buffers.push_back(nullptr);
  return {buffers_.size() - 1, 0, shape, dense_strides(shape, order)};
}

View Plan::allocate(const Dims& shape, const Axes& order) {
  return add_buffer(Home::Scratch, 0, shape, order);
}

View Plan::input(std::size_t index, const Dims& shape, const Axes& order) {
  return add_buffer(Home::Input, index, shape, order);
}

View Plan::output(std::size_t index, const Dims& shape, const Axes& order) {
  return add_buffer(Home::Output, index, shape, order);
}

View Plan::constant(const Tensor& floats) {
  View view = add_buffer(Home::Constant, 0, floats.shape(), row_major(std::ssize(floats.shape())));
  memory_.buffers.back() = floats.data<float>();
  return view;
}

bool Plan::redirect(const View& view, std::size_t output) {
  Buffer& buffer = buffers_[view.buffer];
  if (buffer.home != Home::Scratch || buffer.count != view.count()) return false;
  buffer.home = Home::Output;
  buffer.index = output;
  return true;
}

void Plan::add(const std::vector<View>& touched, Work work) {
  for (const View& view : touched) {
    std::optional<Lifetime>& lifetime = buffers_[view.buffer].lifetime;
    lifetime = {lifetime ? lifetime->first : steps_.size(), steps_.size()};
  }
  steps_.push_back(
      {nodes_, std::move(work), nodes_.empty() ? "copy" : nodes_.front()->source->name.c_str()});
}

void Plan::allow_overwriting(const View& operand, const View& result) {
  if (operand.offset == 0) buffers_[result.buffer].may_overwrite.push_back(operand.buffer);
}

void Plan::finish() {
  // A buffer that overwrites another continues its lifetime.
  std::vector<Lifetime> lifetimes;
  for (Buffer& buffer : buffers_) {
    if (buffer.home != Home::Scratch) continue;
    const Lifetime own = buffer.lifetime.value_or(Lifetime());
    const auto spent = std::ranges::find_if(buffer.may_overwrite, [&](std::size_t other) {
      return buffers_[other].home == Home::Scratch &&
             lifetimes[buffers_[other].index].last == own.first;
    });
    if (spent == buffer.may_overwrite.end()) {
      buffer.index = lifetimes.size();
      lifetimes.push_back(own);
    } else {
      buffer.index = buffers_[*spent].index;
      lifetimes[buffer.index].last = own.last;
    }
  }
  const std::vector<std::size_t> slots = assign_slots(lifetimes);
  for (Buffer& buffer : buffers_) {
    if (buffer.home != Home::Scratch) continue;
    buffer.index = slots[buffer.index];
    slot_counts_.resize(std::max(slot_counts_.size(), buffer.index + 1));
    slot_counts_[buffer.index] = std::max(slot_counts_[buffer.index], buffer.count);
  }
}

void Plan::run_step(const Step& step, std::vector<LayerTime>* times) const {
  const TraceRange range(step.name);
  try {
    if (times == nullptr) return step.work(memory_);
    times->push_back(layer_time(step.nodes, milliseconds_for([&] { step.work(memory_); })));
  } catch (const Error& error) {
    if (step.nodes.empty()) throw;
    fail("{}: {}", step.nodes.front()->source, error.what());
  }
}

void Plan::run(Frame& frame, std::span<const Tensor> outputs, std::vector<LayerTime>* times) {
  std::vector<float*> slots;
  for (const std::int64_t count : slot_counts_) {
    slots.push_back(frame.scratch.tensor(slots.size(), DType::Float32, {count}).data<float>());
  }
  for (std::size_t number = 0; number < buffers_.size(); ++number) {
    const Buffer& buffer = buffers_[number];
    float*& address = memory_.buffers[number];
    if (buffer.home == Home::Scratch) address = slots[buffer.index];
    if (buffer.home == Home::Input) address = frame.inputs[buffer.index].data<float>();
    if (buffer.home == Home::Output) address = outputs[buffer.index].data<float>();
  }
  for (const Step& step : steps_) {
    check_interrupt();
    run_step(step, times);
  }
}

}  // namespace offramp::onednn
