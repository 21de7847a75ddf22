#pragma once

#include <array>
#include <vector>

#include "device/gpu.h"
#include "ir/graph.h"

namespace offramp {

/// A model's state, for one caller. A call reads one set of tensors and writes another, and the two
/// then change places. So nothing is copied, and a call that fails changes nothing.
class States {
 public:
  States() = default;

  /// Uninitialised, on `gpu`, or on the host if that is null.
  States(const Graph& graph, Gpu* gpu);

  const Tensor& present(std::size_t state) const { return tensors_[state][side_]; }

  /// The same tensor, for a state that the model never changes.
  const Tensor& next(std::size_t state) const { return tensors_[state][1 - side_]; }

  /// Which set is the present one: 0 or 1. Always 0 for a model with no state.
  std::size_t side() const { return side_; }

  bool empty() const { return tensors_.empty(); }

  /// The present and the next tensor of each state that the model changes.
  std::vector<std::pair<Tensor, Tensor>> changing() const;

  /// Keeps the sets in their places from now on, as a caller's CUDA graph needs. The next set must
  /// then be copied to the present one after each call.
  void pin() { is_pinned_ = true; }
  bool is_pinned() const { return is_pinned_; }

  void advance() {
    if (!empty()) side_ = 1 - side_;
  }

 private:
  std::vector<std::array<Tensor, 2>> tensors_;
  std::size_t side_ = 0;
  bool is_pinned_ = false;
};

}  // namespace offramp
