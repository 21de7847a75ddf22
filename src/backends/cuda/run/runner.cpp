#include "backends/cuda/run/runner.h"

#include <algorithm>

#include "backends/cuda/codegen/views.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "support/trace.h"

namespace offramp::cuda {
namespace {

class ScheduleRunner final : public Runner {
 public:
  ScheduleRunner(const Schedule& schedule, const Constants& constants, Gpu& gpu)
      : schedule_(schedule),
        constants_(constants),
        gpu_(gpu),
        ways_(schedule.tasks.size()),
        kept_(schedule.tasks.size()) {}

  void run(Frame& frame) override {
    walk(frame, [](ScheduledCall&, const Task&, std::size_t) {});
  }

  bool can_capture(Stream /*stream*/) override {
    if (schedule_.waits || !chosen_for_) return false;
    // A library allocates for a thread or a problem that is new to it, which a capture forbids.
    for (std::size_t index = 0; index < ways_.size(); ++index) {
      if (!schedule_.tasks[index].method(ways_[index]).suits(*chosen_for_)) return false;
    }
    return true;
  }

  std::vector<LayerTime> profile(Frame& frame) override {
    std::vector<LayerTime> times;
    if (schedule_.waits) return times;
    walk(frame, [&](ScheduledCall& call, const Task& task, std::size_t way) {
      times.push_back({fmt::format("{} ({})", task.label(), task.step().ways[way].name),
                       task.node_names(), call.time(task, way)});
    });
    return times;
  }

 private:
  template <class After>
  void walk(Frame& frame, const After& after) {
    check_interrupt();
    ScheduledCall call(schedule_, constants_, frame, gpu_);
    const bool is_new = std::exchange(chosen_for_, std::nullopt) != frame.sizes || schedule_.waits;
    for (std::size_t index = 0; index < ways_.size(); ++index) {
      const Task& task = schedule_.tasks[index];
      try {
        const TraceRange range(task.trace_name());
        if (is_new) ways_[index] = task.choose(frame.sizes);
        call.run(task, ways_[index], kept_[index]);
        if (task.step().waits) schedule_.graph().symbols().check(frame.sizes);
      } catch (const Error& error) {
        fail("{}: {}", task.step().nodes.back()->source, error.what());
      }
      after(call, task, ways_[index]);
    }
    // An empty output has no kernel to ask for it.
    for (std::size_t index = 0; index < schedule_.graph().outputs().size(); ++index) {
      frame.output(index);
    }
    chosen_for_ = frame.sizes;
  }

  const Schedule& schedule_;
  const Constants& constants_;
  Gpu& gpu_;
  std::optional<Bindings> chosen_for_;
  std::vector<std::size_t> ways_;
  std::vector<std::any> kept_;
};

/// Another thread can spoil a capture, by waiting for the whole GPU.
Gpu::Replay capture_with_retries(Gpu& gpu, const std::function<void(Stream)>& enqueue) {
  constexpr int kAttempts = 3;
  for (int attempt = 1; attempt < kAttempts; ++attempt) {
    try {
      return gpu.capture(enqueue);
    } catch (const Error& error) {
      log(LogLevel::Debug, "capturing a step to time it failed: {}", error.what());
    }
  }
  return gpu.capture(enqueue);
}

}  // namespace

void ScheduledCall::run(const Task& task, std::size_t way, std::any& kept) {
  const auto is_empty = [&](const Value* value) {
    return product(value->shape()).evaluate(sizes()) == 0;
  };
  if (!task.step().waits && std::ranges::all_of(task.step().writes, is_empty)) return;
  kept_ = &kept;
  task.method(way).run(*this);
}

double ScheduledCall::time(const Task& task, std::size_t way) {
  constexpr int kRepeats = 8;
  constexpr int kRounds = 3;
  check_interrupt();
  std::any kept;
  run(task, way, kept);
  const Gpu::Replay replay = capture_with_retries(gpu_, [&](Stream capturing) {
    Frame captured = {frame_.inputs, frame_.output, frame_.sizes, frame_.scratch, capturing};
    ScheduledCall call(schedule_, constants_, captured, gpu_);
    for (int repeat = 0; repeat < kRepeats; ++repeat) call.run(task, way, kept);
  });
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    // The first keeps the GPU busy while the second is queued, which hides the host's delay.
    replay(stream());
    best = std::min(best, gpu_.time(stream(), [&] { replay(stream()); }));
  }
  return best / kRepeats;
}

Tensor ScheduledCall::memory_of(const Value* home) {
  const Place& place = schedule_.places.at(home);
  switch (place.kind) {
    case Place::Kind::Input: return frame_.inputs[place.index];
    case Place::Kind::Output: return frame_.output(place.index);
    case Place::Kind::Constant: return constants_.at(home);
    case Place::Kind::Scratch: break;
  }
  return frame_.scratch.tensor(place.index, home->dtype(), evaluate(home->shape(), sizes()));
}

Tensor ScheduledCall::tensor(const Value* value) {
  return {value->dtype(), evaluate(value->shape(), sizes()), memory_of(home_of(value)).data(),
          Device::Gpu};
}

void* ScheduledCall::workspace(std::size_t bytes) {
  const Dims shape = {static_cast<std::int64_t>(bytes)};
  return frame_.scratch.tensor(schedule_.slots, DType::UInt8, shape).data();
}

Constants prepare_constants(const Schedule& schedule, Gpu& gpu) {
  std::unordered_map<const Value*, std::size_t> readers;
  for (const auto* tasks : {&schedule.setup, &schedule.tasks}) {
    for (const Task& task : *tasks) {
      for (const Value* value : task.step().reads) ++readers[value];
    }
  }
  Constants constants;
  const std::shared_ptr<void> stream = gpu.create_stream();
  const auto allocate = [&](const Value* value) -> const Tensor& {
    return constants[value] = allocate_tensor(value->dtype(), evaluate(value->shape()), &gpu);
  };
  const auto upload_for = [&](const Task& task) {
    for (const Value* value : task.step().reads) {
      if (!value->constant || constants.contains(value)) continue;
      const Tensor& source = value->constant->tensor;
      gpu.copy(allocate(value).data(), source.data(), source.byte_count(), stream.get());
    }
  };
  Bindings sizes;
  Slots scratch(&gpu);
  Frame frame = {{}, nullptr, sizes, scratch, stream.get()};
  ScheduledCall call(schedule, constants, frame, gpu);
  for (const Task& task : schedule.setup) {
    upload_for(task);
    std::ranges::for_each(task.step().writes, allocate);
    std::any kept;
    call.run(task, task.choose(sizes), kept);
    gpu.synchronize(stream.get());
    for (const Value* value : task.step().reads) {
      if (--readers[value] == 0) constants.erase(value);
    }
  }
  std::ranges::for_each(schedule.tasks, upload_for);
  gpu.synchronize(stream.get());
  return constants;
}

std::unique_ptr<Runner> create_runner(const Schedule& schedule, const Constants& constants,
                                      Gpu& gpu) {
  return std::make_unique<ScheduleRunner>(schedule, constants, gpu);
}

}  // namespace offramp::cuda
