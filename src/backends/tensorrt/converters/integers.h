#pragma once

#include "backends/tensorrt/helpers.h"
#include "ops/elementwise.h"

// The integer arithmetic that TensorRT lacks, built exactly from what it has: that on int32 and
// int64. No value passes through a float.

namespace offramp::tensorrt {

inline bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

/// The value as a tensor that TensorRT can compute on: bytes become int32.
NetTensor widened(Net& net, const Value* value);

/// The way back, for a result of the type `dtype` that is known to fit it.
NetTensor narrowed(Net& net, const NetTensor& x, DType dtype);

/// The same for one that may not, which keeps its low bits.
NetTensor wrapped(Net& net, const NetTensor& x, DType dtype);

/// `And`, `Or` or `Xor` of widened operands of the type `dtype`. It needs a spare axis.
NetTensor bitwise(Net& net, ops::BinaryKind kind, const NetTensor& x, const NetTensor& y,
                  DType dtype);

NetTensor shift_left(Net& net, const NetTensor& x, const NetTensor& count);
NetTensor shift_right(Net& net, const NetTensor& x, const NetTensor& count);

NetTensor integer_power(Net& net, const NetTensor& base, const Value* exponent);

}  // namespace offramp::tensorrt
