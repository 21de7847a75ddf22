#pragma once

#include <unordered_map>

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// Numbers a region's constants, those of its bodies too, so that a saved schedule can refer to
/// them and need not hold them again. The region must outlive it.
class Weights {
 public:
  explicit Weights(const Graph& region);

  std::optional<std::size_t> find(const Value* constant) const;
  /// Null if there are not so many.
  const Tensor* at(std::size_t number) const;

  /// Names all that a schedule of this region depends on. That is its nodes, and what its constants
  /// hold, but for the matrices that the schedule uploads as they are.
  std::string fingerprint(const Schedule& schedule) const;

 private:
  void number(const Graph& graph);

  const Graph& region_;
  Values values_;
  std::unordered_map<const Value*, std::size_t> numbers_;
};

}  // namespace offramp::cuda
