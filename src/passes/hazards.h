#pragma once

#include <vector>

#include "ir/graph.h"
#include "passes/integer_ranges.h"

namespace offramp::passes {

/// A demand that a node makes of the elements of one tensor.
struct Hazard {
  enum class Kind {
    Index,    ///< They must be positions along `extents`.
    Divisor,  ///< None may be 0.
    Truth,    ///< All must be true.
  };

  Kind kind = Kind::Index;
  const Value* value = nullptr;
  std::string complaint;

  /// How many elements the node reads or makes with them. If none, anything goes.
  Size uses = 1;

  /// One for all indices, or one for each coordinate along their last axis.
  Shape extents = {};
  bool wraps = false;
};

/// The demands of a node that are not known to be met. Each is stated on the smallest tensor that
/// can tell, such as the operand of a broadcast.
std::vector<Hazard> hazards_of(const Node& node, IntegerRanges& ranges);

std::string index_complaint(const Shape& extents, bool wraps);

}  // namespace offramp::passes
