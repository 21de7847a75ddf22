#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace offramp::passes {

/// What the elements of an integer tensor lie between, if it has any. An end may be unknown.
struct IntegerRange {
  std::optional<Size> low;
  std::optional<Size> high;
};

/// Follows positions and constants through the moves and the arithmetic of one graph.
class IntegerRanges {
 public:
  explicit IntegerRanges(const Symbols& symbols) : symbols_(symbols) {}

  void assume(const Value* value, IntegerRange range) { known_[value] = std::move(range); }

  /// Nodes must come in the graph's order.
  void add(const Node& node);

  IntegerRange of(const Value* value);

  bool is_at_least(const Value* value, const Size& least);
  bool is_at_most(const Value* value, const Size& most);

 private:
  IntegerRange follow(const Node& node);
  IntegerRange arithmetic(const Node& node);
  IntegerRange either(std::span<const Value* const> values);
  std::optional<Size> lesser(const std::optional<Size>& one,
                             const std::optional<Size>& other) const;
  std::optional<Size> greater(const std::optional<Size>& one,
                              const std::optional<Size>& other) const;
  bool fits(const IntegerRange& range, DType dtype) const;

  const Symbols& symbols_;
  std::unordered_map<const Value*, IntegerRange> known_;
};

}  // namespace offramp::passes
