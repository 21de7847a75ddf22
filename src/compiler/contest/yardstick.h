#pragma once

#include <functional>
#include <optional>

#include "compiler/backends.h"
#include "compiler/contest/course.h"

namespace offramp {

/// The calls on which the entrants of a race are judged and timed.
struct Yardstick {
  static constexpr std::int64_t kComparedElements = 1 << 20;

  const Graph* graph = nullptr;
  Course course = {};
  NamedTensors inputs = {};  ///< At the typical sizes.

  /// The start of each output of a run on those in float32. Nothing if that failed.
  std::optional<NamedTensors> expected = std::nullopt;

  /// A relative error that the graph's own types account for, whatever the model.
  double harmless_error = 0;
};

/// It expects nothing yet. The graph must outlive it.
Yardstick make_yardstick(const Graph& graph, Course course, const NamedTensors& example,
                         const Options& options);

/// Finds what to expect, if it can. `await_gpu` is called before the GPU is used.
void run_exactly(Yardstick& yardstick, const Options& options, Gpu& gpu,
                 const std::function<void()>& await_gpu = nullptr);

}  // namespace offramp
