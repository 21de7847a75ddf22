#include "precision/smoothing.h"

#include <algorithm>
#include <cmath>

namespace offramp::precision {
namespace {

// A channel that the samples left quiet may not stay so, and keeps this share of the range.
constexpr float kQuietest = 1.0F / 64;

// Smoothing costs a product for each element, so it must leave no more than this of the noise.
constexpr double kWorthwhile = 0.8;

constexpr float kLeastFactor = 0x1p-12F;

class NoiseModel {
 public:
  NoiseModel(const Activation& input, std::span<const std::vector<float>> weights)
      : input_(input), weights_(weights), peaks_(channels()), energies_(channels()) {
    for (const std::vector<float>& matrix : weights) {
      const std::size_t columns = matrix.size() / channels();
      for (std::size_t row = 0; row < channels(); ++row) {
        for (const float weight : std::span(matrix).subspan(row * columns, columns)) {
          peaks_[row] = std::max(peaks_[row], std::abs(weight));
          energies_[row] += static_cast<double>(weight) * weight;
        }
      }
    }
  }

  std::size_t channels() const { return input_.largest.size(); }

  /// With a strength of 1 all channels of the input get one range, and with 0 all rows of weights.
  std::vector<float> factors(float strength) const {
    const float least_peak = std::ranges::max(peaks_) * kQuietest;
    std::vector<float> result(channels());
    for (std::size_t row = 0; row < channels(); ++row) {
      result[row] = std::pow(std::max(peaks_[row], least_peak), 1 - strength) /
                    std::pow(std::max(range(row), input_.range * kQuietest), strength);
    }
    const float largest = std::ranges::max(result);
    for (float& factor : result) factor = std::max(factor / largest, kLeastFactor);
    return result;
  }

  /// The variance of the results' errors in all, if each rounding error is even over its step.
  double noise(std::span<const float> factors) const {
    double input_range = 0;
    double input_energy = 0;
    double weight_energy = 0;
    for (std::size_t row = 0; row < channels(); ++row) {
      input_range = std::max<double>(input_range, range(row) * factors[row]);
      input_energy += std::pow(input_.rms[row] * factors[row], 2);
      weight_energy += energies_[row] / std::pow(factors[row], 2);
    }
    double weight_ranges = 0;
    for (const std::vector<float>& matrix : weights_) {
      std::vector<float> ranges(matrix.size() / channels());
      for (std::size_t row = 0; row < channels(); ++row) {
        const float* weights = &matrix[row * ranges.size()];
        const float inverse = 1 / factors[row];
        for (float& peak : ranges) peak = std::max(peak, std::abs(*weights++) * inverse);
      }
      for (const double peak : ranges) weight_ranges += peak * peak;
    }
    return input_range * input_range * weight_energy + weight_ranges * input_energy;
  }

 private:
  float range(std::size_t channel) const { return std::min(input_.largest[channel], input_.range); }

  const Activation& input_;
  std::span<const std::vector<float>> weights_;
  std::vector<float> peaks_;
  std::vector<double> energies_;
};

}  // namespace

std::vector<float> choose_smoothing(const Activation& input,
                                    std::span<const std::vector<float>> weights) {
  if (input.largest.empty()) return {};
  const NoiseModel model(input, weights);
  double least = kWorthwhile * model.noise(std::vector<float>(model.channels(), 1));
  std::vector<float> best;
  if (least == 0) return best;
  for (const float strength : {0.3F, 0.45F, 0.6F, 0.75F, 0.9F}) {
    std::vector<float> factors = model.factors(strength);
    if (const double noise = model.noise(factors); noise < least) {
      least = noise;
      best = std::move(factors);
    }
  }
  return best;
}

}  // namespace offramp::precision
