#pragma once

#include <filesystem>

#include "compiler/pipeline.h"

// The back ends for a program, with a warning or an error for each that it should have had.

namespace offramp {

Lineup lineup_for_compiling(const Options& options, functions::Functions functions);

/// For the file at `path`, which holds `saved`. Changes `options` where they cannot hold here.
Lineup lineup_for_loading(Options& options, const Artifacts& saved,
                          const std::filesystem::path& path);

/// Without what ties them to another machine.
Options for_this_machine(Options options);

}  // namespace offramp
