#pragma once

#include <vector>

#include "backends/profile.h"
#include "offramp/options.h"

// The user's ranges of shapes. A model is imported once, for a range that spans them all, and back
// ends may then build for each.

namespace offramp {

/// Throws OptionError.
void validate_profiles(const Options& options);

/// Takes one range from a command line. An input's second one begins the second profile.
void add_range(Options& options, const std::string& input, const ShapeRange& range);

/// What to import the model with.
ShapeRanges spanning_ranges(const Options& options);

/// The profiles in terms of the graph's sizes. Throws OptionError if one does not fit the model.
std::vector<Profile> profiles_of(const Graph& graph, const Options& options);

/// The profiles of which a call must fit one. Empty if the graph's own ranges say all.
std::vector<ShapeRanges> allowed_profiles(const Options& options);

}  // namespace offramp
