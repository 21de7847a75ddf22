#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/contest/yardstick.h"
#include "offramp/report.h"
#include "runtime/plan.h"

namespace offramp {

/// One way to compute a graph.
struct Entrant {
  std::string name;
  std::shared_ptr<const Plan> plan;  ///< Null if it could not be built.
  std::string failure = {};          ///< Why not.
};

/// Judges plans with the same inputs and outputs, and times them over the course. One that is
/// clearly less accurate than another drops out. They are listed by priority, and a later one wins
/// only by more than the noise. There is no winner if none runs. Nothing else may use the GPU
/// meanwhile.
Report::Contest race(const std::vector<Entrant>& entrants, const Yardstick& yardstick, Gpu& gpu);

/// The reasons of all that dropped out.
std::string failures_in(const Report::Contest& contest);

}  // namespace offramp
