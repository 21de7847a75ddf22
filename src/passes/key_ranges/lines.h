#pragma once

#include <map>
#include <optional>

#include "ops/builder.h"

namespace offramp::passes {

/// Integers that are `floor((base + step * key) / divisor)` along each row. Unlike a `Ramp`, it may
/// start at numbers that only the call knows, such as positions.
struct Line {
  const Value* base = nullptr;  ///< A column of int64.
  std::int64_t step = 0;
  std::int64_t divisor = 1;  ///< Above 1 only if the step is 1, as for the chunk of each key.
};

/// Follows the keys' positions through arithmetic, and builds the columns as it goes.
class Lines {
 public:
  std::optional<Line> of(Builder& b, const Value* x, std::int64_t axis);

 private:
  std::optional<Line> study(Builder& b, const Value* x, std::int64_t axis);
  std::optional<Line> arithmetic(Builder& b, const Node& node, std::int64_t axis);

  std::map<std::pair<const Value*, std::int64_t>, std::optional<Line>> known_;
  int depth_ = 0;
};

}  // namespace offramp::passes
