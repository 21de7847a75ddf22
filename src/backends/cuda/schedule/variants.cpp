#include "backends/cuda/schedule/variants.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace offramp::cuda {
namespace {

// A variant is worth timing if its estimate is this near the best, and few of ours are before it.
constexpr double kDoubt = 1.6;
constexpr double kDoubtMicroseconds = 1;
constexpr std::size_t kTimesForARange = 3;

constexpr double kNegligibleMicroseconds = 0.15;

double estimate(const Variant& variant, const Bindings& sizes) {
  try {
    return variant.applies(sizes) ? variant.cost.at(sizes) : INFINITY;
  } catch (const Error&) {
    return INFINITY;  // Sizes that are only guessed may overflow.
  }
}

/// The positions of the finite values, from the least.
std::vector<std::size_t> rising(const std::vector<double>& values) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t index) { return !std::isfinite(values[index]); });
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return values[index]; });
  return order;
}

}  // namespace

Selection::Selection(std::vector<Entry> entries, const Samples& samples, const Symbols& symbols)
    : entries_(std::move(entries)), samples_(samples), symbols_(symbols) {
  for (const Sample& sample : samples) {
    std::vector<double>& row = estimates_.emplace_back();
    for (const Entry& entry : entries_) row.push_back(estimate(*entry.variant, sample.sizes));
  }
}

std::vector<std::size_t> Selection::contenders(std::size_t sample) const {
  const std::vector<double>& row = estimates_[sample];
  const std::vector<std::size_t> order = rising(row);
  std::vector<std::size_t> own;
  std::vector<std::size_t> libraries;
  for (const std::size_t index : order)
    (entries_[index].is_library ? libraries : own).push_back(index);
  const auto keep_near = [&](std::vector<std::size_t>& some, double best) {
    std::erase_if(
        some, [&](std::size_t index) { return row[index] > best * kDoubt + kDoubtMicroseconds; });
  };
  // Estimates for libraries are too rough to rule out our own best.
  if (!own.empty()) keep_near(own, std::min(row[own[0]], 2 * row[order[0]]));
  if (!libraries.empty()) keep_near(libraries, row[order[0]]);
  own.insert(own.end(), libraries.begin(), libraries.end());
  return own;
}

Chosen Selection::worth_timing(std::size_t kernels) const {
  Chosen chosen(entries_.size());
  std::vector<double> against(entries_.size(), INFINITY);  // Minus the votes of other samples.
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    std::size_t own = 0;
    for (const std::size_t index : contenders(sample)) {
      const bool is_library = entries_[index].is_library;
      own += is_library ? 0 : 1;
      if (!is_library && own > kernels) continue;
      if (is_library || samples_[sample].is_usual) {
        chosen[index] = true;
      } else {
        against[index] = std::min(against[index], 0.0) - 1 / static_cast<double>(own);
      }
    }
  }
  const auto count_own = [&] {
    std::size_t count = 0;
    for (std::size_t index = 0; index < chosen.size(); ++index)
      count += chosen[index] && !entries_[index].is_library ? 1 : 0;
    return count;
  };
  for (const std::size_t index : rising(against)) {
    if (count_own() < kTimesForARange * (kernels - 1)) chosen[index] = true;
  }
  // No sample is left to variants that are far from its best.
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    const std::vector<std::size_t> near = contenders(sample);
    if (!near.empty() &&
        std::ranges::none_of(near, [&](std::size_t index) { return chosen[index]; })) {
      chosen[near[0]] = true;
    }
  }
  return with_a_general_one(std::move(chosen));
}

Chosen Selection::covering(const Times& times, double slack, const Chosen& barred) const {
  Chosen chosen(entries_.size());
  std::vector<std::pair<const std::vector<double>*, double>> open;  // With the time to be met.
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    const auto best = std::ranges::min_element(times[sample]);
    if (!std::isfinite(*best)) continue;
    if (samples_[sample].is_usual) chosen[best - times[sample].begin()] = true;
    open.emplace_back(&times[sample], *best * (1 + slack) + kNegligibleMicroseconds);
  }
  while (true) {
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      if (chosen[index])
        std::erase_if(open, [&](const auto& row) { return (*row.first)[index] <= row.second; });
    }
    if (open.empty()) return with_a_general_one(std::move(chosen), barred);
    std::vector<double> merits(chosen.size());
    for (const auto& [row, limit] : open) {
      for (std::size_t index = 0; index < merits.size(); ++index) {
        if ((*row)[index] <= limit) merits[index] += 2 - (*row)[index] / limit;
      }
    }
    chosen[std::ranges::max_element(merits) - merits.begin()] = true;
  }
}

/// One of ours must apply at all sizes, for those between and beyond the samples, and for a machine
/// that lacks a library.
Chosen Selection::with_a_general_one(Chosen chosen, const Chosen& barred) const {
  const auto always_holds = [&](const Size& condition) {
    return symbols_.known_at_most(0, condition);
  };
  std::optional<std::tuple<bool, double, std::size_t>> best;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const auto& [variant, is_library] = entries_[index];
    if (is_library || !std::ranges::all_of(variant->conditions, always_holds)) continue;
    if (chosen[index]) return chosen;
    const std::tuple own(!barred.empty() && barred[index],
                         estimates_.empty() ? 0 : estimates_[0][index], index);
    best = std::min(own, best.value_or(own));
  }
  invariant(best.has_value(), "every task has a variant that always applies");
  chosen[std::get<std::size_t>(best.value())] = true;
  return chosen;
}

}  // namespace offramp::cuda
