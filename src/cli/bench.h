#pragma once

#include <functional>
#include <optional>

#include "cli/commands.h"

namespace offramp {
class Graph;
}

namespace offramp::cli {

struct Workload {
  std::shared_ptr<CompiledModel> model;
  NamedTensors inputs;
};

/// The least that a measurement does. It goes on until all are met.
struct Schedule {
  double warm_up_milliseconds = 0;
  double seconds = 0;
  std::size_t calls = 1;
};

/// At the shapes that are asked for, or else those that the program is tuned for.
NamedTensors inputs_for(const Graph& graph, const ShapeRanges& shapes);

/// Times what `open` gives, and prints the figures. Opening is a part of it, since the memory that
/// this takes is one of them.
void bench_workload(const Request& request, const std::function<Workload()>& open,
                    const std::optional<Schedule>& schedule);

}  // namespace offramp::cli
