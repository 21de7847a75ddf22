#include "precision/recipes.h"

#include <algorithm>
#include <cmath>

#include "ops/quantized_layers.h"
#include "precision/grid.h"
#include "precision/roles.h"
#include "precision/rounding.h"
#include "precision/smoothing.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

// A back end may take the reciprocal of an input's scale in float16.
constexpr float kLeastInputScale = 0x1p-14F;
constexpr float kLeastRange = 32 * kLeastInputScale;

const Activation* find_input(const Layer& layer, const Calibration& calibration) {
  const bool by_tensor = !calibration.tensors.empty();
  const auto& entries = by_tensor ? calibration.tensors : calibration.layers;
  const auto found = entries.find(by_tensor ? layer.node->source->operand : layer.key);
  if (found == entries.end()) return nullptr;
  const auto channels = layer.input()->shape()[layer.channel_axis()].constant();
  const auto listed = std::ssize(found->second.largest);
  require(listed == 0 || listed == channels,
          "the calibration table is of another model: there {} has {} channels, and here {}",
          in_quotes(layer.key), listed, channels);
  return &found->second;
}

/// Refuses a table that was plainly not made for these layers.
void check_fit(const std::vector<Layer>& wanted, const Calibration& calibration) {
  const auto is_missing = [&](const Layer& layer) { return !find_input(layer, calibration); };
  const auto missing = std::ranges::count_if(wanted, is_missing);
  if (missing == 0) return;
  const std::string example = in_quotes(std::ranges::find_if(wanted, is_missing)->key);
  require(missing < std::ssize(wanted),
          "the calibration table is of another model: it has no range for {}, or any other layer",
          example);
  log(LogLevel::Warning, "the calibration table has no range for {}, such as {}",
      counted(missing, "layer"), example);
}

Support check_input(const Layer& layer, const Calibration* calibration) {
  if (calibration == nullptr) return declined("the model left it so, and there are no samples");
  const Activation* input = find_input(layer, *calibration);
  if (input == nullptr) return declined("the calibration table has no range for its input");
  if (input->range > largest_float(DType::Float16)) return declined("its input is too large");
  return input->range < kLeastRange ? declined("its input is all but 0 on the samples")
                                    : accepted();
}

std::vector<float> drift_of(std::span<const float> weights, const Rounded& rounded,
                            std::span<const float> means) {
  std::vector<float> drift(means.empty() ? 0 : rounded.scales.size());
  const std::size_t depth = weights.size() / rounded.scales.size();
  for (std::size_t filter = 0; filter < drift.size(); ++filter) {
    for (std::size_t step = 0, at = filter * depth; step < depth; ++step, ++at) {
      const float lost = weights[at] - rounded.codes[at] * rounded.scales[filter];
      drift[filter] += lost * means[step * means.size() / depth];
    }
  }
  return drift;
}

class Cook {
 public:
  Cook(const Mode& mode, const Calibration* calibration, bool allows_unsigned, Recipes& recipes,
       Refusals& refusals)
      : mode_(mode),
        codes_(mode.codes.value()),
        calibration_(calibration),
        allows_unsigned_(allows_unsigned),
        recipes_(recipes),
        refusals_(refusals) {}

  /// Takes all the layers of one kind that read one input.
  void prepare(std::vector<Layer> layers) {
    check_interrupt();
    const DType own = layers[0].input()->dtype();
    scale_type_ = own == DType::Float32 ? mode_.floats : own;
    std::vector<std::vector<float>> weights;
    std::erase_if(layers, [&](const Layer& layer) {
      weights.push_back(elements<float>(layer.weights()));
      if (std::ranges::all_of(weights.back(), [](float x) { return std::isfinite(x); }))
        return false;
      refusals_[layer.key] = kNotFinite;
      weights.pop_back();
      return true;
    });
    if (layers.empty()) return;
    const Activation& seen = *find_input(layers[0], *calibration_);
    const auto input = input_recipe(layers[0], seen, weights);
    for (std::size_t index = 0; index < layers.size(); ++index) {
      const Layer& layer = layers[index];
      Recipe& recipe = recipes_[layer.key] =
          layer.is_product() ? for_matrix(layer, std::move(weights[index]), *input)
                             : for_filters(layer, weights[index], seen);
      recipe.input = input;
    }
  }

 private:
  // The steps of a float type grow with its values, so it has nothing to gain from smoothing.
  std::shared_ptr<const InputRecipe> input_recipe(
      const Layer& layer, const Activation& seen,
      std::span<const std::vector<float>> weights) const {
    const bool needs_no_sign = allows_unsigned_ && codes_ == DType::Int8 && !layer.is_product() &&
                               is_never_negative(layer.input());
    InputRecipe recipe = {needs_no_sign ? DType::UInt8 : codes_};
    if (layer.is_product() && is_integer(codes_))
      recipe.smoothing = choose_smoothing(seen, weights);
    float range = recipe.smoothing.empty() ? seen.range : 0;
    for (std::size_t channel = 0; channel < recipe.smoothing.size(); ++channel) {
      float& factor = recipe.smoothing[channel];
      factor = representable_scale(factor, scale_type_);
      range = std::max(range, std::min(seen.largest[channel], seen.range) * factor);
    }
    if (range < kLeastRange)
      std::tie(recipe.smoothing, range) = std::pair(std::vector<float>(), seen.range);
    recipe.scale = representable_scale(
        std::max(range / largest_code(recipe.codes), kLeastInputScale), scale_type_);
    return std::make_shared<const InputRecipe>(std::move(recipe));
  }

  Recipe for_matrix(const Layer& layer, std::vector<float> weights,
                    const InputRecipe& input) const {
    const std::int64_t columns = layer.weights().shape().back();
    const std::int64_t depth = std::ssize(weights) / columns;
    if (!input.smoothing.empty()) {
      for (std::size_t at = 0; at < weights.size(); ++at)
        weights[at] /= input.smoothing[at / columns];
    }
    const Rounded rounded = round_weights(weights, {depth, columns}, codes_, scale_type_);
    return {nullptr, make_tensor(codes_, {depth, columns}, rounded.codes),
            make_tensor(DType::Float32, {columns}, rounded.scales), 1};
  }

  Recipe for_filters(const Layer& layer, std::span<const float> weights,
                     const Activation& seen) const {
    const Dims& shape = layer.weights().shape();
    const Rounded rounded =
        round_weights(weights, {std::ssize(weights) / shape[0], 1}, codes_, scale_type_);
    return {.codes = make_tensor(codes_, shape, rounded.codes),
            .scales = make_tensor(DType::Float32, {shape[0]}, rounded.scales),
            .drift = drift_of(weights, rounded, seen.mean)};
  }

  const Mode& mode_;
  const DType codes_;
  const Calibration* calibration_;
  const bool allows_unsigned_;
  Recipes& recipes_;
  Refusals& refusals_;
  DType scale_type_ = DType::Float16;
};

}  // namespace

Recipes make_recipes(const Graph& graph, const Options& options, const Calibration* calibration,
                     const Workbench& workbench, Refusals& refusals) {
  const Mode& mode = find_mode(options.precision);
  std::vector<Layer> layers = quantizable_layers(graph, options, refusals);
  const auto is_quantized = [](const Node& node) {
    return ops::find_quantized_weights(node).has_value();
  };
  if (calibration != nullptr) {
    check_fit(layers, *calibration);
  } else if (!layers.empty() && std::ranges::none_of(graph.nodes(), is_quantized)) {
    fail<OptionError>(
        "{} needs to know how large the activations are\n"
        "  hint: give samples, or as calibration a table from offramp calibrate",
        mode.name);
  }
  keep_if(layers, refusals, [&](const Layer& layer) { return check_input(layer, calibration); });

  std::map<std::pair<const Value*, bool>, std::vector<Layer>> readers;
  for (const Layer& layer : layers) readers[{layer.input(), layer.is_product()}].push_back(layer);
  Recipes recipes;
  Cook cook(mode, calibration, workbench.allows_unsigned, recipes, refusals);
  for (auto& [input, its_layers] : readers) cook.prepare(std::move(its_layers));
  return recipes;
}

}  // namespace offramp::precision
