#pragma once

#include "precision/packing/packings.h"

namespace offramp::precision {

/// Makes the chosen layers read packed weights, as `Linear` ones. Tables are packed with them. The
/// graph is the one that the packings were made for, or that narrowed with its weights unfolded.
Graph pack(const Packings& packings, const Graph& graph, const LayerKeys& chosen);

}  // namespace offramp::precision
