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

View Plan::add_buffer(Home home, std::size_t index, const Dims& shape, const Axes& order,
                      DType dtype) {
  buffers_.push_back({home, index, element_count(shape) * bit_width(dtype) / 8});
  memory_.buffers.push_back(nullptr);
  return {buffers_.size() - 1, 0, shape, dense_strides(shape, order), dtype};
}

View Plan::allocate(const Dims& shape, const Axes& order, DType dtype) {
  return add_buffer(Home::Scratch, 0, shape, order, dtype);
}

View Plan::input(std::size_t index, const Dims& shape, const Axes& order, DType dtype) {
  return add_buffer(Home::Input, index, shape, order, dtype);
}

View Plan::output(std::size_t index, const Dims& shape, const Axes& order, DType dtype) {
  return add_buffer(Home::Output, index, shape, order, dtype);
}

View Plan::constant(Tensor tensor) {
  const Axes order = row_major(std::ssize(tensor.shape()));
  View view = add_buffer(Home::Constant, 0, tensor.shape(), order, tensor.dtype());
  memory_.buffers.back() = constants_.emplace_back(std::move(tensor)).data();
  return view;
}

bool Plan::redirect(const View& view, std::size_t output) {
  Buffer& buffer = buffers_[view.buffer];
  const bool is_whole = buffer.bytes == view.count() * bit_width(view.dtype) / 8;
  if (buffer.home != Home::Scratch || !is_whole) return false;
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
  if (operand.offset == 0 && operand.dtype == result.dtype)
    buffers_[result.buffer].may_overwrite.push_back(operand.buffer);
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
    slot_bytes_.resize(std::max(slot_bytes_.size(), buffer.index + 1));
    slot_bytes_[buffer.index] = std::max(slot_bytes_[buffer.index], buffer.bytes);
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

void Plan::run(Addresses slots, Addresses inputs, Addresses outputs,
               std::vector<LayerTime>* times) {
  for (std::size_t number = 0; number < buffers_.size(); ++number) {
    const Buffer& buffer = buffers_[number];
    std::byte*& address = memory_.buffers[number];
    if (buffer.home == Home::Scratch) address = slots[buffer.index];
    if (buffer.home == Home::Input) address = inputs[buffer.index];
    if (buffer.home == Home::Output) address = outputs[buffer.index];
  }
  for (const Step& step : steps_) {
    check_interrupt();
    run_step(step, times);
  }
}

}  // namespace offramp::onednn
