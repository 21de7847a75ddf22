#pragma once

#include <optional>

#include "precision/packing/matrix.h"
#include "precision/packing/moments.h"

// Turns a matrix into codes, and a scale for each block of a row.

namespace offramp::precision {

struct Format {
  DType codes = DType::Int8;    ///< Unsigned ones have zero points.
  std::int64_t block_size = 0;  ///< It divides the depth.
  DType scales = DType::Float16;
};

struct Packed {
  Tensor codes;   ///< Of the matrix's shape.
  Tensor scales;  ///< The same, with blocks in place of the depth.
  std::optional<Tensor> zero_points = std::nullopt;

  /// What the channels of the input must be multiplied by, if anything.
  std::vector<float> factors = {};
};

/// Errors are weighed by `seen`, which may be empty. The weights are first divided by `factors`, if
/// there are any. Gives nothing if a weight is not finite.
std::optional<Packed> pack_blocks(const Matrix& matrix, const Format& format, const Moments& seen,
                                  std::vector<float> factors);

}  // namespace offramp::precision
