#pragma once

#include <filesystem>
#include <vector>

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::precision {

/// The file itself, or the `.npz` files in the folder by name.
std::vector<std::filesystem::path> sample_files(const std::filesystem::path& path);

/// Shows `visit` each batch in turn, holding one at a time. Fails if there is none, or on one that
/// is empty, not finite or not what `graph` takes. Every error names the file or the batch.
void for_each_sample(const Samples& samples, const Graph& graph, const Samples::Visitor& visit);

}  // namespace offramp::precision
