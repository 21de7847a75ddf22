#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "backends/onednn/matrix.h"
#include "ir/graph.h"
#include "tensor/dtype.h"

namespace offramp::onednn {

/// Constant weights that products read as the graph stores them, with no second copy: a row along
/// the depth for each column of the result. They are floats, or codes in blocks.
struct StoredWeights {
  /// Depths and blocks are multiples of this.
  static constexpr std::int64_t kGrain = 16;

  /// So few rows of an input are multiplied as the weights come from memory.
  static constexpr std::int64_t kFewRows = 16;

  const Tensor* codes = nullptr;
  const Tensor* scales = nullptr;  ///< Null for floats.
  const Tensor* zero_points = nullptr;
  std::int64_t depth = 0;
  std::int64_t block_size = 0;
  std::array<float, 16> values = {};  ///< What the codes stand for, if they have 4 bits.

  /// If they are such a constant, or dequantized from such.
  static std::optional<StoredWeights> of(const Value* weights);

  /// Those of a `Linear` or a `RoutedLinear`, or of a `MatMul` by their dequantized transpose.
  static std::optional<StoredWeights> read_by(const Node& product);

  /// Multiplies `x` [rows, depth] by `columns` of them, from `first` on, into `y` [rows, columns].
  void multiply(const float* x, std::int64_t rows, std::int64_t first, std::int64_t columns,
                float* y) const;

  /// Writes the rows from `begin` to `end` as floats.
  void expand(std::int64_t begin, std::int64_t end, float* floats) const;
};

/// Rows of floats or of E4M3 that lie in runs, as keys or values do in the pages of a cache.
struct StoredRows {
  struct Run {
    const std::uint8_t* data = nullptr;
    std::int64_t count = 0;
  };

  DType dtype = DType::Float32;
  std::int64_t depth = 0;  ///< For the products, a multiple of `StoredWeights::kGrain`.
  std::vector<Run> runs = {};

  /// `y` [rows, all of these] = `x` [rows, depth] times their transpose. Both are for few rows.
  void score(Matrix x, std::int64_t rows, Matrix y) const;

  /// `y` [rows, depth] += `x` [rows, all of these] times them.
  void mix(Matrix x, std::int64_t rows, Matrix y) const;
};

/// What each set of vector instructions has its own of. The first two work on the columns from
/// `begin` to `end`, and `y` points to the first of those.
struct StoredKernels {
  void (*multiply)(const StoredWeights& weights, std::int64_t begin, std::int64_t end,
                   const float* x, std::int64_t rows, float* y, std::int64_t y_step);
  void (*expand)(const StoredWeights& weights, std::int64_t begin, std::int64_t end, float* y);
  void (*score)(const StoredRows& stored, Matrix x, std::int64_t rows, Matrix y);
  void (*mix)(const StoredRows& stored, Matrix x, std::int64_t rows, Matrix y);
};

extern const StoredKernels kStoredPortable;
extern const StoredKernels kStoredAvx2;
extern const StoredKernels kStoredAvx512;

}  // namespace offramp::onednn
