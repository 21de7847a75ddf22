#pragma once

#include <any>
#include <functional>

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

class LoadedSchedule;

/// Where one step runs: its memory, and what becomes of its launches.
class Site {
 public:
  Site(const LoadedSchedule& loaded, Bindings& sizes, Stream stream);
  virtual ~Site() = default;

  /// Dense and row-major. Ask for a result only once the symbols in its shape are bound.
  virtual void* address(Operand operand) = 0;

  /// Memory for the length of the step. Asking for the same part again discards it.
  virtual void* workspace(std::size_t bytes, std::size_t part) = 0;

  /// What the step keeps for this caller's next run. Unless it waits, that is at these sizes.
  virtual std::any& kept() = 0;

  /// Does nothing if the grid is empty.
  void launch(void* kernel, const Grid& grid, Arguments& given);

  const LoadedSchedule& loaded;
  Gpu& gpu;
  Launcher& launcher;
  Bindings& sizes;
  Stream stream;
  void* counters = nullptr;  ///< What `create_counters` gave.
  bool is_captured = false;  ///< Whether the stream is.
  bool is_dry = false;       ///< If so, a step takes the memory that it needs, and queues nothing.
  Arguments arguments;       ///< Room to gather them in.

  /// If set, this gets each launch in place of the stream.
  std::function<void(void* kernel, const Grid& grid, std::span<void*> arguments)> divert = nullptr;
};

}  // namespace offramp::cuda
