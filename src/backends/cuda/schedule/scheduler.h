#pragma once

#include "backends/cuda/run/weights.h"
#include "backends/cuda/schedule/tuner.h"

namespace offramp::cuda {

/// What a schedule is made for, and from.
struct Order {
  Target target;
  std::span<const Profile> profiles;
  const Weights& weights;

  /// If it is set, variants will be timed on it. If not, estimates choose among them.
  const Gpu* timer = nullptr;

  /// Of a similar region, such as this one with other weights. Tasks that fit are taken over.
  const Schedule* earlier = nullptr;
};

/// A schedule whose kernels have their source, and the timings that it has yet to get.
struct Draft {
  std::shared_ptr<Schedule> schedule;
  std::vector<Trial> trials;
};

/// Needs neither a GPU nor NVRTC.
Draft draft_schedule(const Graph& region, const Order& order);

}  // namespace offramp::cuda
