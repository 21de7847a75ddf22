#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::batching {

/// Whether a call depends on those before it, other than for its random numbers.
bool keeps_state(const Graph& graph);

/// What a program does with the first axis of its tensors.
class Rows {
 public:
  /// A call must fit one of the `profiles`, if there are any.
  Rows(const Graph& graph, std::vector<ShapeRanges> profiles);

  /// Nothing if calls can be joined along that axis, and each still gets what it would alone.
  const std::optional<std::string>& why_no_merging() const { return why_no_merging_; }

  /// The most rows of a call whose inputs are otherwise shaped like these, or of any call.
  std::int64_t most(const NamedTensors& like = {}) const;

  /// The fewest of such a call that holds `rows`, which are not more than the most.
  std::int64_t padded(std::int64_t rows, const NamedTensors& like) const;

 private:
  std::vector<Range> ranges(const NamedTensors& like) const;

  Range range_;
  std::vector<ShapeRanges> profiles_;
  std::optional<std::string> why_no_merging_;
};

}  // namespace offramp::batching
