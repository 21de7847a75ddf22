#pragma once

#include <optional>
#include <vector>

#include "ops/builder.h"

// How a graph says that a product or a convolution is quantized.

namespace offramp::ops {

/// That of a Quantize or a Dequantize, if it is one constant for the whole tensor.
std::optional<double> zero_point_of(const Node& node);

/// A value that is dequantized, and then only reshaped and transposed.
struct Dequantized {
  const Node* node = nullptr;
  std::vector<const Node*> moves = {};  ///< In the order in which they run.

  const Value* codes() const { return node->input(0); }
  const Value* scale() const { return node->input(1); }

  /// Where the axis of the scales is after the moves, if it is still there.
  std::optional<std::int64_t> axis() const;

  /// Moves codes as the graph moves the floats.
  const Value* moved(Builder& b, const Value* given) const;
};

std::optional<Dequantized> find_dequantized(const Value* x);

/// A constant, or one that the model quantizes itself, as after quantization-aware training.
bool are_weights(const Value* codes);

/// The second operand of a product or a convolution, if it is made from quantized weights.
std::optional<Dequantized> find_quantized_weights(const Node& layer);

/// Constant weights that a product can read as they are stored: rows of whole blocks along its
/// depth, each block with a scale and perhaps a zero point.
struct PackedWeights {
  /// [columns, depth], or [experts, columns, depth]. Integers of 4 or 8 bits, E4M3 or E2M1.
  const Value* codes = nullptr;
  const Value* scales = nullptr;       ///< One for each block, in the order of the codes.
  const Value* zero_points = nullptr;  ///< Null, or as many, of the codes' type.
  std::int64_t block_size = 0;         ///< The depth, where a column has one scale.

  /// Whether all three lie as a `MatMul` has its weights instead: [depth or blocks, columns].
  bool is_transposed = false;

  std::vector<double> levels = {};  ///< As `Dequantize` has them.
};

/// Whether the largest of these scales keeps at least 8 bits in that type.
bool holds_scales(DType dtype, const Tensor& scales);

/// What a `Dequantize` reads, if it is that for a product that sums along `depth_axis`.
std::optional<PackedWeights> packed_along(const Node& dequantize, std::int64_t depth_axis);

/// The weights of a `Linear`, a `MatMul` or a `RoutedLinear`, if they are packed.
std::optional<PackedWeights> find_packed_weights(const Node& layer);

/// The matrix whose rows a `Gather` picks, if it is packed.
std::optional<PackedWeights> find_packed_table(const Node& node);

}  // namespace offramp::ops
