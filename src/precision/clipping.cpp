#include "precision/clipping.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/error.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

constexpr std::size_t kLevels = 128;
constexpr std::size_t kEvenBins = 2048;

double magnitude_of(std::size_t bin) { return Minifloat::of(DType::Float16).decode(bin); }

double at_percentile(Histogram histogram, double percentile) {
  const auto total = static_cast<double>(std::reduce(histogram.begin(), histogram.end()));
  double below = 0;
  for (std::size_t bin = 0; bin < histogram.size(); ++bin) {
    below += static_cast<double>(histogram[bin]);
    if (below >= total * percentile / 100) return magnitude_of(bin);
  }
  return INFINITY;
}

/// Bins of one width up to `largest`. Zeros are left out, since every range keeps them exact.
std::vector<double> in_even_bins(Histogram histogram, double largest) {
  std::vector<double> counts(kEvenBins);
  const auto place = [&](std::size_t bin) {
    return std::fmin(magnitude_of(bin) / largest, 1) * kEvenBins;
  };
  for (std::size_t bin = 1; bin < histogram.size(); ++bin) {
    if (histogram[bin] == 0) continue;
    const auto first = std::min(static_cast<std::size_t>(place(bin)), kEvenBins - 1);
    const auto end = std::max(static_cast<std::size_t>(place(bin + 1)), first + 1);
    for (std::size_t even = first; even < end; ++even) {
      counts[even] += static_cast<double>(histogram[bin]) / static_cast<double>(end - first);
    }
  }
  // A spike of almost zeros would otherwise be all that counts.
  counts[0] = counts[1];
  return counts;
}

/// The Kullback-Leibler divergence of the values, clipped after `kept` bins, from their codes.
double divergence(std::span<const double> counts, std::size_t kept) {
  const double inside = std::reduce(counts.begin(), counts.begin() + std::ptrdiff_t(kept));
  const double total = std::reduce(counts.begin(), counts.end());
  const auto clipped = [&](std::size_t bin) {
    return counts[bin] + (bin + 1 == kept ? total - inside : 0);
  };
  double sum = 0;
  for (std::size_t level = 0; level < kLevels; ++level) {
    const std::size_t first = level * kept / kLevels;
    const std::size_t end = (level + 1) * kept / kLevels;
    double mass = 0;
    double used = 0;
    for (std::size_t bin = first; bin < end; ++bin) {
      mass += counts[bin];
      used += clipped(bin) > 0 ? 1 : 0;
    }
    for (std::size_t bin = first; bin < end; ++bin) {
      if (clipped(bin) <= 0) continue;
      if (mass == 0) return INFINITY;
      sum += clipped(bin) / total * std::log(clipped(bin) / total / (mass / used / inside));
    }
  }
  return sum;
}

double at_least_divergence(Histogram histogram, double largest) {
  const std::vector<double> counts = in_even_bins(histogram, largest);
  std::size_t best = kEvenBins;
  double least = INFINITY;
  for (std::size_t kept = kEvenBins; kept >= kLevels; kept -= 4) {
    if (const double loss = divergence(counts, kept); loss < least) {
      least = loss;
      best = kept;
    }
  }
  return largest * static_cast<double>(best) / kEvenBins;
}

}  // namespace

Clipping::Clipping(std::string_view method) {
  constexpr std::string_view kWithShare = "percentile=";
  if (method.empty() || method == "minmax") return;
  kind_ = method == "entropy" ? Kind::Entropy : Kind::Percentile;
  if (method == "entropy" || method == "percentile") return;
  if (method.starts_with(kWithShare)) {
    const auto [end, error] =
        std::from_chars(method.begin() + kWithShare.size(), method.end(), percentile_);
    if (error == std::errc() && end == method.end() && percentile_ >= 50 && percentile_ <= 100)
      return;
  }
  fail<OptionError>(
      "calibration_method is {}, but must be minmax, entropy, percentile, or percentile=P with P "
      "from 50 to 100",
      in_quotes(method));
}

double Clipping::range(Histogram histogram, double largest) const {
  if (kind_ == Kind::MinMax || largest == 0) return largest;
  if (kind_ == Kind::Entropy) return at_least_divergence(histogram, largest);
  // A tensor that is nearly all zeros has no use for a range of 0.
  const double bound = at_percentile(histogram, percentile_);
  return bound > 0 ? std::fmin(bound, largest) : largest;
}

}  // namespace offramp::precision
