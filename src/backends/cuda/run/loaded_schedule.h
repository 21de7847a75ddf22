#pragma once

#include <future>
#include <list>

#include "backends/cuda/run/address_table.h"
#include "backends/cuda/run/constants.h"
#include "backends/cuda/run/repertoire.h"

namespace offramp::cuda {

/// A schedule with its constants on a GPU, which all its runners share. The GPU must be current.
class LoadedSchedule {
 public:
  /// The schedule must outlive it.
  LoadedSchedule(const Schedule& schedule, Gpu& gpu);

  /// Until then, a library is asked at each new size. It must have no runner yet.
  void adopt(const std::shared_ptr<const Repertoire>& repertoire);

  const Schedule& schedule() const { return schedule_; }
  Gpu& gpu() const { return gpu_; }
  const AddressTable& table() const { return table_; }
  const Repertoire& repertoire() const { return *repertoire_; }

  /// What a profiler calls the step.
  const std::string& trace_name(std::size_t step) const { return trace_names_[step]; }

  /// Null if no step reads it.
  void* constant(std::size_t index) const;

  /// Itself, or a body at any depth. Null if there is none of that schedule.
  const LoadedSchedule* find(const Schedule& schedule) const;

 private:
  const Schedule& schedule_;
  Gpu& gpu_;
  AddressTable table_;
  std::vector<std::string> trace_names_;
  std::shared_ptr<const Repertoire> repertoire_ = std::make_shared<Repertoire>();
  Constants constants_;
  std::list<LoadedSchedule> bodies_;
};

/// Loads a schedule's kernels and has its libraries choose theirs, so that no call has to.
[[nodiscard]] std::future<std::shared_ptr<const Repertoire>> prepare_in_background(
    const Schedule& schedule, Gpu& gpu);

}  // namespace offramp::cuda
