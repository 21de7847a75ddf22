#pragma once

#include "backends/tensorrt/net.h"

// What most converters need. A helper that would change nothing adds no layer.

namespace offramp::tensorrt {

using Operation = layers::ElementWiseOperation;

std::uint32_t axis_mask(const Axes& axes);

/// A constant of rank 0.
NetTensor scalar(Net& net, double value, DType dtype);

NetTensor cast(Net& net, const NetTensor& x, DType dtype);
NetTensor reshape(Net& net, const NetTensor& x, const Shape& shape);
NetTensor transpose(Net& net, const NetTensor& x, const Axes& order);

/// Puts extents of 1 in front until `x` has that rank.
NetTensor with_rank(Net& net, const NetTensor& x, std::int64_t rank);

/// Outside `StrictBounds`, the slice may reach beyond `x`. `fill` goes with `Fill`.
NetTensor slice(Net& net, const NetTensor& x, const Shape& starts, const Shape& shape, Shape steps,
                layers::SampleMode mode = layers::SampleMode::StrictBounds,
                const NetTensor& fill = {});

/// Surrounds `x` with `value`.
NetTensor pad(Net& net, const NetTensor& x, const Shape& before, const Shape& after, double value);

NetTensor broadcast(Net& net, const NetTensor& x, const Shape& shape);

/// 0, 1, 2 and so on.
NetTensor iota(Net& net, const Size& count, DType dtype = DType::Int64);

NetTensor unary(Net& net, layers::UnaryOperation operation, const NetTensor& x);

/// These align their operands' ranks. A number takes the other operand's type.
NetTensor elementwise(Net& net, Operation operation, const NetTensor& x, const NetTensor& y);
NetTensor elementwise(Net& net, Operation operation, const NetTensor& x, double y);
NetTensor select(Net& net, const NetTensor& condition, const NetTensor& if_true,
                 const NetTensor& if_false);

/// What an integer division leaves over. `division` is `Div` or `FloorDiv`.
NetTensor remainder(Net& net, Operation division, const NetTensor& x, const NetTensor& y);

}  // namespace offramp::tensorrt
