#pragma once

#include "backends/cuda/schedule/offer.h"
#include "backends/cuda/schedule/samples.h"

// Which of a task's many possible variants are worth compiling, and which are worth keeping.

namespace offramp::cuda {

/// Microseconds for each sample and variant. Infinite where one does not apply.
using Times = std::vector<std::vector<double>>;

/// For each variant.
using Chosen = std::vector<bool>;

class Selection {
 public:
  struct Entry {
    const Variant* variant;
    bool is_library;
  };

  Selection(std::vector<Entry> entries, const Samples& samples, const Symbols& symbols);

  const Times& estimates() const { return estimates_; }

  /// The variants that might be the quickest at a sample. Ours come first, the likeliest first.
  std::vector<std::size_t> contenders(std::size_t sample) const;

  /// Those to time: up to so many of ours for one sample, and a few times that for a range.
  Chosen worth_timing(std::size_t kernels) const;

  /// Few, but such that at each sample one is within `slack`, as a share, of the quickest there,
  /// and at the usual sizes is the quickest itself.
  Chosen covering(const Times& times, double slack, const Chosen& barred = {}) const;

 private:
  Chosen with_a_general_one(Chosen chosen, const Chosen& barred = {}) const;

  std::vector<Entry> entries_;
  const Samples& samples_;
  const Symbols& symbols_;
  Times estimates_;
};

}  // namespace offramp::cuda
