#pragma once

#include <filesystem>
#include <variant>

#include "ir/graph.h"
#include "offramp/options.h"
#include "offramp/report.h"
#include "support/bytes.h"

namespace offramp {

/// A model's file, or a serialized ONNX model in memory.
using ModelSource = std::variant<std::filesystem::path, Bytes>;

/// Validates the options, recognises the format and imports the model.
Graph import_model(const ModelSource& source, const Options& options);

Report explain_model(const ModelSource& source, const Options& options);

/// Whether the file is a compiled program, going by its name or its first bytes.
bool is_program_file(const std::filesystem::path& path);

}  // namespace offramp
