#pragma once

#include <string>
#include <vector>

#include "import/onnx/onnx.h"
#include "offramp/options.h"
#include "provider/offer.h"

namespace offramp::provider {

/// Nodes of an offer that become one program. No path leaves them and comes back.
struct Piece {
  std::vector<std::size_t> nodes;
  std::vector<std::string> inputs;  ///< Without the weights.
  std::vector<std::string> weights;
  std::vector<std::string> outputs;
};

/// The fewest pieces that hold all the nodes which can be imported. The others join the offer's
/// refusals, and it learns the ranks that only the importer can infer. Throws OptionError.
std::vector<Piece> divide(Offer& offer, const Options& options);

/// The piece as a model of its own, with copies of its weights.
onnx::ParsedModel model_of(const Piece& piece, const Offer& offer);

/// Without the shapes of inputs that the piece does not read.
Options options_for(const Piece& piece, Options options);

}  // namespace offramp::provider
