#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "offramp/tensor.h"

namespace offramp::onnx {

/// Reads a tensor from the file that `fields` name, which must lie within `folder`.
Tensor read_external_data(DType dtype, const Dims& shape, std::map<std::string, std::string> fields,
                          const std::optional<std::filesystem::path>& folder);

}  // namespace offramp::onnx
