#pragma once

#include <optional>

#include "backends/cuda/codegen/code.h"
#include "ir/graph.h"

namespace offramp::cuda {

/// Which element of its operand a view has at that position.
Position viewed_position(const Node& view, const Position& position, Code& code);

/// The position in an operand whose extents of 1 stretch.
Position stretched(Position position, const Shape& shape);

/// The value whose memory `value` shares, since only reshapes lie between them.
const Value* home_of(const Value* value);

struct StridedView {
  const Value* base = nullptr;
  Size start;
  Shape strides;
};

/// `value` as a view of the earliest value of which it is one.
StridedView strided_view(const Value* value, const Symbols& symbols);

/// `value` as a view of itself.
StridedView dense_view(const Value* value);

}  // namespace offramp::cuda
