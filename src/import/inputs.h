#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp {

/// A model's input as its format declares it.
struct DeclaredInput {
  /// Fixed, or named. Extents with one name are equal; an empty name matches no other.
  using Extent = std::variant<std::int64_t, std::string>;

  std::string name;
  DType dtype = DType::Float32;
  std::optional<std::vector<Extent>> shape;  ///< Nothing if even the rank is unknown.
};

/// What a format says of the extents that it names.
struct DeclaredLimits {
  std::map<std::string, Range> ranges = {};
  std::string hint = {};  ///< For a user who asks for more than the model allows.
};

/// Adds the inputs to `graph`. An extent that `ranges` fixes becomes a constant, and any other
/// that varies a symbol. A range with no min and max only names the usual shape. Fails with an
/// OptionError if the ranges do not fit the model.
void declare_inputs(Graph& graph, std::vector<DeclaredInput> inputs, const ShapeRanges& ranges,
                    const DeclaredLimits& limits = {});

}  // namespace offramp
