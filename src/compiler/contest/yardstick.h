#pragma once

#include <functional>
#include <optional>

#include "compiler/backends.h"

namespace offramp {

/// The call on which the entrants of a race are judged and timed.
struct Yardstick {
  static constexpr std::int64_t kComparedElements = 1 << 20;

  Bindings sizes;
  NamedTensors inputs;

  /// The start of each output of a run in float32. Nothing if that failed.
  std::optional<NamedTensors> expected;

  /// A relative error that the graph's own types account for, whatever the model.
  double harmless_error = 0;
};

/// `graph` is a model or a region. `before_activating` is as in `Guidance`.
Yardstick make_yardstick(const Graph& graph, const Bindings& sizes, const NamedTensors& example,
                         const Options& options, Gpu& gpu,
                         const std::function<void()>& before_activating = nullptr);

}  // namespace offramp
