#pragma once

#include <optional>

#include "ir/graph.h"

namespace offramp::passes {

/// Where the rows of a batch lie in a tensor. A reshape may have merged them with other axes, so
/// coordinate c along `axis` belongs to row `c / inner % rows`.
struct RowAxis {
  std::int64_t axis = 0;
  Size inner = 1;

  bool operator==(const RowAxis&) const = default;
};

/// With `rows`, that each row's part of the value comes from that row's inputs alone, by a function
/// that is the same wherever the row lies and however many there are. Without, that the value is
/// shared: it depends on neither the inputs' elements nor the number of rows.
struct Claim {
  const Value* value = nullptr;
  std::optional<RowAxis> rows = std::nullopt;
};

using Claims = std::vector<Claim>;

/// The sizes of a call whose inputs hold `rows` rows along their first axis.
class Batch {
 public:
  Batch(const Graph& graph, Size rows);

  const Size& rows() const { return rows_; }
  const Symbols& symbols() const { return symbols_; }

  /// Whether the shapes of one row's inputs decide it.
  bool is_fixed(const Size& size) const;

  /// `size / part`, if that is whole and fixed.
  std::optional<Size> quotient(const Size& size, const Size& part) const;

  /// Whether the value's shape allows the claim.
  bool fits(const Claim& claim) const;

  /// Whether all rows have the same bits in a constant that fits them.
  bool has_equal_rows(const Tensor& tensor, const RowAxis& rows) const;

 private:
  const Symbols& symbols_;
  Size rows_;
  std::set<std::string> fixed_;
};

}  // namespace offramp::passes
