#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "device/settlement.h"
#include "offramp/offramp.h"
#include "runtime/plan.h"
#include "runtime/work_queue.h"

namespace offramp {

/// A model's state, for one caller. One that the plan writes in place, or never, is one tensor. One
/// that it replaces is two: a call reads the one and writes the other, and they then change places.
class States {
 public:
  States() = default;

  /// Uninitialised, on the GPU if the plan uses it.
  States(const Plan& plan, WorkQueue& queue);

  const Tensor& present(std::size_t state) const { return tensors_[state][side_]; }
  const Tensor& next(std::size_t state) const { return tensors_[state][1 - side_]; }

  /// Which of two is the present one: 0 or 1. Always 0 if no state is replaced.
  std::size_t side() const { return side_; }

  bool empty() const { return tensors_.empty(); }

  /// Those that are two tensors.
  const std::vector<std::size_t>& replaced() const { return replaced_; }

  /// Whether another plan of the same model would keep them as they are kept.
  bool suit(const Plan& plan) const;

  /// Keeps the tensors in their places from now on, as a caller's CUDA graph needs.
  void pin() { is_pinned_ = true; }

  /// Makes the next values the present ones.
  void commit(WorkQueue& queue);

  /// `seed` is as in `Executor::Settings`.
  void reset(const Graph& graph, WorkQueue& queue, std::optional<std::int64_t> seed) const;

  /// As `Context::reset`. If it fails, nothing has changed.
  void reset_rows(const Graph& graph, std::span<const std::int64_t> rows,
                  std::span<const std::string> named, WorkQueue& queue) const;

 private:
  std::vector<std::array<Tensor, 2>> tensors_;
  std::vector<std::size_t> replaced_;
  std::size_t side_ = 0;
  bool is_pinned_ = false;
};

/// Undoes a Plan::Write.
Settlement::Repair putting_back(const Tensor& replaced, const Tensor& places, const Tensor& state);

/// The graph's states, by the names that callers know.
std::vector<Port> state_ports(const Graph& graph);

/// The position of one among them. Fails if there is none of that name.
std::size_t find_state(const Graph& graph, const std::string& name);

}  // namespace offramp
