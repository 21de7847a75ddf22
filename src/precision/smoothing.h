#pragma once

#include <span>
#include <vector>

#include "precision/calibration.h"

namespace offramp::precision {

/// Factors of at most 1 for the channels of an input, by which the rows of its weights are then
/// divided. That trades the input's rounding noise for the weights'. Empty unless it lessens their
/// sum by much. `weights` are [channels, columns], one matrix for each product of that input.
std::vector<float> choose_smoothing(const Activation& input,
                                    std::span<const std::vector<float>> weights);

}  // namespace offramp::precision
