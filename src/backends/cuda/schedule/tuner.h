#pragma once

#include <future>

#include "backends/cuda/run/runner.h"

namespace offramp::cuda {

/// The name of the fastest way, for each problem that was timed.
using Winners = std::map<std::string, std::string>;

/// Chooses among a schedule's ways, at the sizes that its region is tuned for. The fastest wins, of
/// those that agree with our own likeliest kernel.
class Tuner {
 public:
  /// What `known` names is not timed again. With `timing` off, nothing is.
  Tuner(Schedule& schedule, const Graph& region, const Target& target, bool timing, Winners known);

  /// All that `run` may launch, and what the choice falls on where nothing is timed.
  Kernels kernels() const;

  /// Has the libraries work out the ways that are known to win, on other threads. That is slow the
  /// first time, and would otherwise be done by the first call, one step after another.
  [[nodiscard]] std::vector<std::future<void>> prepare_winners(Gpu& gpu) const;

  /// What the GPU has no room to time goes by estimate.
  void run(const Constants& constants, Gpu& gpu);

  const Winners& winners() const { return winners_; }

  /// The kernels of the ways that lead so far.
  Kernels leading_kernels() const;

 private:
  std::vector<std::size_t> contenders(const Task& task, const Bindings& sizes) const;
  std::optional<std::size_t> known_winner(const Task& task, const Bindings& sizes) const;
  void time_ways(const Task& task, ScheduledCall& call);
  void time_tasks(Bindings sizes, const Constants& constants, Gpu& gpu);

  Schedule& schedule_;
  Target target_;
  std::vector<Bindings> sizes_;
  bool timing_;
  Winners winners_;
};

}  // namespace offramp::cuda
