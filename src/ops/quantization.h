#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// `Quantize` and `Dequantize` take (input, scale, optional zero point), the last two of one shape:
// - rank 0, for the whole tensor. The zero point may then be a vector of one too, since few back
//   ends could reshape its type;
// - with no `block_size`, a vector along `axis`;
// - else the input's shape, but with one entry for each block along `axis`. The last may be short.
//
// They have no reference kernel, so folding leaves quantized weights as they are until it is known
// whether a back end wants them that way.

namespace offramp::ops {

/// input / scale + zero point, rounded with ties to even. The input and the scale have one type.
struct Quantize {
  static constexpr std::string_view name = "quantize";
  DType to = DType::Int8;
  std::int64_t axis = 0;
  std::int64_t block_size = 0;
  bool saturate = true;  ///< Integers always do.
  OFFRAMP_FIELDS(to, axis, block_size, saturate);

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

/// (input - zero point) * scale, of the scale's type.
struct Dequantize {
  static constexpr std::string_view name = "dequantize";
  std::int64_t axis = 0;
  std::int64_t block_size = 0;

  /// If there are any, the 16 numbers that codes of uint4 stand for. There is no zero point then.
  std::vector<double> levels = {};
  OFFRAMP_FIELDS(axis, block_size, levels);

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

/// The codes that lie in the uint8 along the last axis, from the lowest bits up.
struct SplitBytes {
  static constexpr std::string_view name = "split_bytes";
  DType to = DType::UInt4;
  OFFRAMP_FIELDS(to);

  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

using QuantizationOps = OpList<Quantize, Dequantize, SplitBytes>;

struct Convolution;

/// An exact convolution of int32 operands that lie between -255 and 255, as a `ByteMatMul`.
const Value* byte_convolution(Builder& b, const Convolution& op, const Value* x,
                              const Value* weights);

}  // namespace offramp::ops
