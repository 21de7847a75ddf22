#pragma once

#include <vector>

#include "passes/in_place/strided.h"

namespace offramp::passes {

/// The elements of a state that a node reads or writes: a view, each of whose elements some
/// indices move further.
struct Access {
  struct Index {
    const Value* values = nullptr;  ///< They stretch to the view's shape.
    Size extent;
    Size stride = 0;
    bool wraps = false;
  };

  Strided view;
  std::vector<Index> indices = {};
};

/// That of a gather or a scatter whose data is `data`. `indices` stands for its second operand.
Access access_of(Builder& b, const Node& node, const Strided& data, const Value* indices);

/// An access as a list of rows, into which the whole state divides.
struct Rows {
  const Value* numbers = nullptr;  ///< -1 where an index is out of range.
  std::int64_t length = 1;
};

struct RowRules {
  bool are_whole_axes = false;  ///< Whether a row must be the state's last axes, to be read.
  bool checks_indices = false;  ///< Whether one that is out of range is to fail the call.
};

Rows rows_of(Builder& b, const Access& access, const Shape& state, RowRules rules);

/// [rows, length]. They must be whole axes, of a state whose shape is fixed.
const Value* read_rows(Builder& b, const Value* state, const Rows& rows);

}  // namespace offramp::passes
