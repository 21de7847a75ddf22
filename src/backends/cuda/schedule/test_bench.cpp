#include "backends/cuda/schedule/test_bench.h"

#include <algorithm>

#include "backends/cuda/run/counters.h"
#include "backends/cuda/run/timing.h"
#include "device/machine.h"
#include "support/log.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

// Runs in a row overlap as a model's steps do. So many fill this time, within bounds.
constexpr double kMicrosecondsToFill = 240;
constexpr double kMinRepeats = 2;
constexpr double kMaxRepeats = 8;

std::size_t bytes_of_weights(const Schedule& schedule) {
  std::size_t bytes = 0;
  for (const Upload& upload : schedule.uploads) bytes += upload.tensor.byte_count();
  return bytes;
}

}  // namespace

TestBench::TestBench(const LoadedSchedule& root, const Target& target)
    : Site(root, sizes_, nullptr),
      target_(target),
      own_stream_(gpu.create_stream()),
      room_(gpu.free_memory() / 4),
      memory_(&gpu),
      workspace_(&gpu),
      counters_(create_counters(root)) {
  counters = counters_.get();
  stream = own_stream_.get();
  const std::int64_t cache = target.arch().cache_bytes;
  if (std::cmp_greater(bytes_of_weights(root.schedule()), cache) &&
      std::cmp_less(2 * cache, room_)) {
    ballast_ = allocate_tensor(DType::UInt8, {2 * cache}, &gpu);
  }
}

bool TestBench::has_room(const Task& task, const Bindings& at) const {
  std::size_t bytes = 0;
  for (const Type& type : task.operands) bytes += byte_count(type.dtype, evaluate(type.shape, at));
  return bytes <= room_;
}

bool TestBench::set_up(const Trial& trial, const Bindings& at) {
  task_ = &trial.task();
  owner_ = loaded.find(*trial.schedule);
  sizes_ = at;
  check_.reset();
  steps_.clear();
  for (const Step& step : trial.schedule->steps) {
    if (step.task == trial.task_index) steps_.push_back(&step);
  }
  return !task_->writes_nothing(at);
}

Tensor TestBench::tensor(Operand operand) {
  const Type& type = task_->operands[operand];
  return memory_.tensor(operand, type.dtype, evaluate(type.shape, sizes_));
}

void* TestBench::address(Operand operand) {
  const Place& place = steps_[turn_ % steps_.size()]->operands[operand];
  return place.memory == Memory::Constant ? owner_->constant(place.index) : tensor(operand).data();
}

void* TestBench::workspace(std::size_t bytes, std::size_t part) {
  return workspace_.tensor(part, DType::UInt8, {static_cast<std::int64_t>(bytes)}).data();
}

SpotCheck::Site TestBench::checked_site() {
  SpotCheck::Site site = {{}, {}, gpu, stream};
  for (Operand operand = 0; operand < task_->reads; ++operand) {
    if (steps_[0]->operands[operand].memory != Memory::Constant)
      site.operands.push_back(tensor(operand));
  }
  for (Operand result = 0; result < task_->results; ++result)
    site.results.push_back(tensor(task_->reads + result));
  return site;
}

double TestBench::time(SizedVariant& sized, double estimate) {
  const auto run = [&](int repeat = 0) {
    turn_ = repeat;
    sized.enqueue(*this);
  };
  if (check_) {
    run();
  } else {
    check_.emplace(checked_site(), tolerance_of(*task_, target_), run);
  }
  const auto empty_the_cache = [&] {
    const std::size_t half = ballast_.value().byte_count() / 2;
    gpu.copy(ballast_.value().data(), ballast_.value().data() + half, half, stream);
  };
  const auto repeats =
      static_cast<int>(std::clamp(kMicrosecondsToFill / estimate, kMinRepeats, kMaxRepeats));
  return time_in_graph(*this, repeats, run,
                       ballast_ ? std::function<void()>(empty_the_cache) : nullptr);
}

std::optional<double> TestBench::time(const Variant& variant, double estimate) {
  try {
    std::optional<SizedVariant> sized = SizedVariant::of(variant, sizes_, loaded);
    if (sized) return time(*sized, estimate);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    if (variant.library_call() == nullptr) throw;
    log(LogLevel::Warning, "{} is passed over for {}: {}", variant.name, task_->label,
        error.what());
  }
  return std::nullopt;
}

bool TestBench::agrees(const Variant& variant) {
  turn_ = 0;
  return check_.value().agrees(
      [&] { SizedVariant::of(variant, sizes_, loaded).value().enqueue(*this); });
}

}  // namespace offramp::cuda
