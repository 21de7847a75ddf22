#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace offramp::passes {

/// Integers whose element at (i, j, ...) is `start + i * steps[0] + j * steps[1] + ...`, as
/// positions are. False and true count as 0 and 1.
struct Ramp {
  Size start;
  Dims steps;

  bool is_flat() const;
};

/// Follows positions through the arithmetic that models make masks with, at any length.
class Ramps {
 public:
  /// What it finds holds whenever a tensor of that shape has an element.
  Ramps(Symbols symbols, const Shape& shape);

  std::optional<Ramp> of(const Value* x);

  /// For a comparison, a ramp that is at least 0 exactly where the result is `outcome`.
  std::optional<Ramp> margin(const Value* x, bool outcome);

  bool is_never_negative(const Ramp& ramp, const Shape& shape) const;

 private:
  std::optional<Ramp> follow(const Node& node);
  std::optional<Ramp> moved(const Node& node, const Ramp& x) const;
  std::optional<Ramp> joined(const Node& node, std::int64_t axis);
  std::optional<Ramp> gathered(const Node& node);
  std::optional<Ramp> decided(const Node& comparison);

  Symbols symbols_;
  std::unordered_map<const Value*, std::optional<Ramp>> known_;
};

}  // namespace offramp::passes
