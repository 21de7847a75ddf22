#pragma once

#include "backends/cuda/run/loaded_schedule.h"
#include "backends/cuda/schedule/samples.h"

namespace offramp::cuda {

/// A task whose variants are yet to be timed.
struct Trial {
  Schedule* schedule = nullptr;
  std::size_t task_index = 0;
  Samples samples;
  std::shared_ptr<const Symbols> symbols;

  Task& task() const { return schedule->tasks[task_index]; }
};

/// The commands of the variant of that name, if there is one.
using CommandsOf = std::function<std::optional<Commands>(const std::string&)>;

/// If this process has held the same trial on such a GPU, and `commands_of` knows all the variants
/// that it kept, gives the task those.
bool recall_timings(const Trial& trial, const Gpu& gpu, const CommandsOf& commands_of);

/// Times each task's variants at its samples, and keeps the few that are needed to be near the best
/// at all of them. A variant must agree with our likeliest kernel to be kept. What the GPU has no
/// room to time goes by estimate. `loaded` holds the trials' schedules, and is of no use
/// afterwards.
void tune(std::span<const Trial> trials, const LoadedSchedule& loaded, const Target& target);

}  // namespace offramp::cuda
