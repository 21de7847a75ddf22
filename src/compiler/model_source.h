#pragma once

#include <filesystem>
#include <variant>

#include "import/onnx/onnx.h"
#include "import/torch/torch.h"
#include "ir/graph.h"
#include "offramp/options.h"
#include "passes/unit_extents.h"
#include "support/bytes.h"

namespace offramp {

/// A model's file, the contents of one, or a model that is in memory.
using ModelSource =
    std::variant<std::filesystem::path, Bytes, torch::LentArchive, onnx::ParsedModel>;

/// Empty for a model that is parsed already.
Bytes contents_of(const ModelSource& source);

/// Whether it is a zip archive, as a `.pt2` is.
bool is_archive(const Bytes& contents);

/// It must be an ONNX model.
onnx::ParsedModel parsed_onnx(const ModelSource& source);

/// Validates the options, recognises the format and imports the model. `convention` is given how
/// the model is called. `hook` concerns only PyTorch's archives, and `at_one` only ONNX.
Graph import_model(const ModelSource& source, const Options& options,
                   const torch::Hook& hook = nullptr, std::string* convention = nullptr,
                   const passes::InputAxes& at_one = {});

/// Whether the file is a compiled program or a TensorRT plan, going by its name or its first bytes.
bool is_program_file(const std::filesystem::path& path);

}  // namespace offramp
