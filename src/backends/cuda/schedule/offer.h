#pragma once

#include <algorithm>
#include <functional>

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// A variant whose commands are generated only if it is worth it.
struct Offer {
  Variant variant;
  std::function<Commands()> generate;

  /// If so, it costs little to try, since there is little or nothing to compile.
  bool is_library = false;

  /// If so, its time depends on what the operands hold, which seeded ones would not show. Then no
  /// variant of its task is timed.
  bool depends_on_contents = false;

  /// If so, it is kept even if its conditions hold at none of the sizes that are looked at.
  bool is_essential = false;
};

using Offers = std::vector<Offer>;

inline Commands operator+(Commands first, const Commands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Each of `offers`, after `first`.
inline Offers after(const Offer& first, Offers offers) {
  for (Offer& offer : offers) {
    std::ranges::copy(first.variant.cost.terms, std::back_inserter(offer.variant.cost.terms));
    offer.generate = [before = first.generate, own = offer.generate] { return before() + own(); };
  }
  return offers;
}

}  // namespace offramp::cuda
