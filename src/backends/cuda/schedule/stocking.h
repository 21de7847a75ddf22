#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/schedule/tuner.h"

namespace offramp::cuda {

/// A task that has no variants yet, and one of the groups that it stands for.
struct Vacancy {
  std::size_t task = 0;
  const Group* example = nullptr;
};

/// Generates the variants that are worth having, on several threads, and says what is left to time.
/// The larger a task's share of the region's time, the more of them it may try.
std::vector<Trial> stock_tasks(Schedule& schedule, std::span<const Vacancy> vacancies,
                               const Workshop& workshop, const Samples& samples, const Gpu* timer);

/// The variant that OFFRAMP_CUDA_VARIANT names, if any.
std::string forced_variant();

}  // namespace offramp::cuda
