#pragma once

#include <filesystem>

#include "provider/kernel.h"
#include "provider/settings.h"

// In an EP context model, each compiled part is an EPContext node that holds or names its program.

namespace offramp::provider {

/// Whether it is one that Offramp wrote.
bool is_context_node(Ort::ConstNode node);

/// `model` is the path of the session's model, which is empty if that was given in memory.
Part read_context_node(Ort::ConstNode node, const std::filesystem::path& model,
                       const Settings& settings);

/// Writes the program's file too, unless that is embedded.
Ort::Node write_context_node(const Part& part, const std::string& name,
                             const std::filesystem::path& model, const Settings& settings);

}  // namespace offramp::provider
