#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// The algorithms for the library calls of a schedule and its bodies. They are chosen and loaded
/// ahead, since a library takes milliseconds over either. The GPU must be current.
class Repertoire {
 public:
  /// With nothing prepared, it asks the library each time.
  Repertoire() = default;

  /// The schedule must outlive it.
  Repertoire(const Schedule& schedule, Gpu& gpu);

  /// A library loads a kernel at its first launch, so this captures one of each. Nothing runs.
  void load_kernels(Gpu& gpu) const;

  /// What calls up to these sizes are likely to need.
  std::size_t workspace_bytes(const Bindings& largest) const;

  /// Null if the library is missing, or has nothing for these sizes.
  std::shared_ptr<const Algorithm> find(const LibraryCall& call, const Bindings& sizes) const;

 private:
  struct Answer {
    Problem problem;
    std::shared_ptr<const Algorithm> algorithm = nullptr;
  };

  struct Choice : Answer {
    const Bindings* sizes = nullptr;
  };

  /// What there is for one call.
  struct Stock {
    std::vector<Choice> prepared;
    std::vector<Choice> landmarks;
    mutable std::mutex mutex;
    mutable std::deque<Answer> recent;  // For other sizes.

    std::shared_ptr<const Algorithm> find(const Problem& problem, int rank) const;
    std::shared_ptr<const Algorithm> borrow(const Problem& problem) const;
  };

  void list_choices(const Schedule& schedule);

  std::map<const LibraryCall*, Stock> stocks_;
};

}  // namespace offramp::cuda
