#pragma once

#include <string>

#include "import/inputs.h"

namespace offramp::onnx {

/// Empty for ONNX's own, which has two names.
inline std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// An extent that is declared with that `dim_param`.
inline DeclaredInput::Extent named_extent(const std::string& name) {
  // Some exporters write these where they mean no name at all.
  return name == "?" || name == "None" || name == "-1" ? "" : name;
}

}  // namespace offramp::onnx
