#pragma once

#include "backends/onednn/primitives.h"

namespace offramp::onednn {

/// What a primitive is made with, and what it is run on.
struct Setup {
  dnnl::primitive_attr attributes = onednn::attributes();
  std::map<int, View> arguments = {};

  /// Has an operand such as DNNL_ARG_SRC stand for the floats that a `Dequantize` makes of it, or
  /// that a `Quantize` reads. `mask` has a bit for each axis along which the scales vary.
  void scale(int operand, const Node& quantizer, int mask, Plan& plan);
};

/// Whether a `Quantize` or a `Dequantize` has bytes, and one constant scale and zero point for all.
bool is_uniform(const Node& quantizer);

/// A convolution or a product of two dequantized operands, whose codes oneDNN multiplies.
struct ByteLayer {
  const Node* input = nullptr;  ///< Its `Dequantize`, which is uniform.
  const Node* weights =
      nullptr;      ///< Theirs, which is symmetric, with a scale for all or each column.
  Axes order = {};  ///< For a product: that of the codes' depth and columns in memory.

  static std::optional<ByteLayer> of(const Node& layer);

  /// `columns` has a bit for each axis of the weights that leads to the result's columns.
  void add_scales(Setup& setup, int columns, Plan& plan) const;
};

}  // namespace offramp::onednn
