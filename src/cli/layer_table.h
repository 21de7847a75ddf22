#pragma once

#include <string>
#include <vector>

#include "compiler/contest/trial.h"
#include "support/json.h"

namespace offramp::cli {

/// A kernel, an engine's layer or a node, with its median time in a call.
struct LayerRow {
  std::string backend;
  LayerTime time;
};

/// In the order they run. `report` is that of the plan on trial.
std::vector<LayerRow> profile_layers(Trial& trial, std::span<const Report::Region> regions);

Json layers_to_json(const std::vector<LayerRow>& rows);

/// The slowest first.
std::string layer_table(std::vector<LayerRow> rows);

}  // namespace offramp::cli
