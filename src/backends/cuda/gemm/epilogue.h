#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// What a thread finishes at once: eight neighbouring columns of the product, in one row or two.
struct Unit {
  /// The sums of one row come in order, and those of two as "product_epilogue.cuh" says.
  int rows = 2;

  /// Whether the first of the group's results, of 16 bits, is given back rather than stored.
  bool gives_result = false;
};

/// All that a group does after its product of `rows` by `columns`, for any main loop. It is the
/// text of a function that takes a unit's rows and then its eight of columns, starts the unit's
/// loads, and gives the function that finishes its sums. Nothing is stored beyond the last row or
/// column. `out` must have written nothing yet.
std::string epilogue(Emitter& out, const Size& rows, std::int64_t columns, const Unit& unit = {});

}  // namespace offramp::cuda
