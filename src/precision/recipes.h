#pragma once

#include <map>
#include <memory>
#include <optional>

#include "precision/calibration.h"
#include "precision/evaluation.h"
#include "precision/layers.h"

namespace offramp::precision {

/// How an input is quantized. Layers that read the same one share this.
struct InputRecipe {
  DType codes = DType::Int8;
  float scale = 1;
  std::vector<float> smoothing = {};  ///< What multiplies each channel before that, if anything.
};

/// How one layer is quantized. Its scales are exact in the 16-bit type that the layer will have.
struct Recipe {
  std::shared_ptr<const InputRecipe> input;
  Tensor codes;  ///< For a product, one matrix.
  Tensor scales;
  std::int64_t axis = 0;

  /// What a convolution's bias must gain, for the mean of each channel to stay where it was.
  std::vector<float> drift = {};
};

using Recipes = std::map<std::string, Recipe>;

/// For a precision that quantizes activations. Adds to `refusals` why each other layer has none.
Recipes make_recipes(const Graph& graph, const Options& options, const Calibration* calibration,
                     const Workbench& workbench, Refusals& refusals);

}  // namespace offramp::precision
