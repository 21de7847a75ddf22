#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// All that a group does after its product of `rows` by `columns`, for any main loop. It is the
/// text of a function `(row, chunk)` that begins the unit of "product_epilogue.cuh" at that row,
/// and at that eight of columns. `out` must have written nothing yet.
std::string epilogue(Emitter& out, const Size& rows, std::int64_t columns);

}  // namespace offramp::cuda
