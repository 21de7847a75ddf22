#pragma once

#include <string>

#include "backends/functions/functions.h"
#include "import/torch/torch.h"

// The operators that users have added through offramp/operators.h, and the one that stands for a
// node that Python has left to PyTorch.

namespace offramp {

/// Stands for a decoder's cache in its export, and becomes an opaque node of that name.
inline constexpr std::string_view kCachedOperator = "offramp::cached";

/// Fails unless it looks like "mylib::scale" or "mylib::scale.Tensor".
void check_operator_name(const std::string& op);

/// `name` has its library, unless that may be "aten".
bool has_extension(const std::string& name, const std::string& overload);

/// The importer's hook. It is empty for an operator that is left to the importer's own table.
torch::Importers::Importer find_extension(const std::string& name, const std::string& overload);

/// The function of each opaque node: one of `given`, or else a registered kernel. Where there is
/// one for each device, `preferred` decides.
functions::Functions find_functions(const Graph& graph, const functions::Functions& given,
                                    Device preferred);

}  // namespace offramp
