#pragma once

#include "passes/key_ranges/lines.h"

namespace offramp::passes {

/// A tensor each of whose rows holds one number for a run of keys, and another for the rest.
struct Band {
  /// Columns of int64: the first key of the run, and one past its last. They may lie beyond the
  /// row, and are null where the run reaches that end of every row.
  const Value* first = nullptr;
  const Value* end = nullptr;

  /// Nothing stands for numbers that are not known, and need not be alike.
  std::optional<double> inside = std::nullopt;
  std::optional<double> outside = std::nullopt;

  bool is_bounded() const { return first != nullptr || end != nullptr; }

  /// Whether the rest of each row is a run too.
  bool can_flip() const { return (first == nullptr) != (end == nullptr); }
  Band flipped() const { return {end, first, outside, inside}; }
};

/// Follows comparisons of positions, and tables such as triangles, through whatever a model then
/// does to make a mask of them. It builds the columns as it goes.
class Bands {
 public:
  Band of(Builder& b, const Value* x, std::int64_t axis);

 private:
  Band study(Builder& b, const Value* x, std::int64_t axis);
  std::optional<Band> compared(Builder& b, const Node& node, std::int64_t axis);
  Band combined(Builder& b, const Node& node, std::int64_t axis);
  Band moved(Builder& b, const Node& node, std::int64_t axis);

  Lines lines_;
  std::map<std::pair<const Value*, std::int64_t>, Band> known_;
  int depth_ = 0;
};

}  // namespace offramp::passes
