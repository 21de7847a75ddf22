#include "ops/reduction.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/bytes.h"
#include "backends/tensorrt/converters/extremes.h"

namespace offramp::tensorrt {
namespace {

using ops::ReduceKind;

/// TensorRT does not promise to accumulate narrow floats in anything wider.
NetTensor for_accumulating(Net& net, const NetTensor& x) {
  return is_float(x.dtype()) ? cast(net, x, DType::Float32) : x;
}

NetTensor reduce(Net& net, layers::ReduceOperation operation, const NetTensor& x,
                 const Axes& axes) {
  return net.add(layers::Reduce{operation, axis_mask(axes)}, {x},
                 Type{x.dtype(), net.result().shape});
}

NetTensor extreme(Net& net, const ops::Reduce& op, const Value* x) {
  const auto operation = parse_enum<layers::ReduceOperation>(to_text(op.kind));
  const DType dtype = x->dtype();
  if (bit_width(dtype) > 8) {
    const NetTensor result = reduce(net, operation, net.tensor(x), op.axes);
    const auto largest = [&](const NetTensor& marks) {
      return reduce(net, layers::ReduceOperation::Max, marks, op.axes);
    };
    return may_be_nan(x) ? with_nan_from(net, net.tensor(x), result, largest) : result;
  }
  const NetTensor wide = reduce(net, operation, cast(net, widened(net, x), DType::Int32), op.axes);
  // Over no elements, that is an end of int32's range, which a cast would not turn into this
  // type's.
  if (dtype == DType::Bool) return elementwise(net, Operation::Greater, wide, 0);
  const double lowest = dtype == DType::Int8 ? -128 : 0;
  const NetTensor held = op.kind == ReduceKind::Max
                             ? elementwise(net, Operation::Max, wide, lowest)
                             : elementwise(net, Operation::Min, wide, lowest + 255);
  return narrowed(net, held, dtype);
}

NetTensor mean(Net& net, const NetTensor& x, const Axes& axes) {
  if (is_float(x.dtype())) return reduce(net, layers::ReduceOperation::Avg, x, axes);
  Size count = 1;
  for (const std::int64_t axis : axes) count = count * x.shape()[axis];
  const NetTensor sum = reduce(net, layers::ReduceOperation::Sum, cast(net, x, DType::Int64), axes);
  return elementwise(net, Operation::Div, sum, net.sizes({&count, 1}));
}

Support check(const ops::Reduce& op, const Node& node) {
  const Value* x = node.input(0);
  const bool is_defined = op.kind == ReduceKind::Mean
                              ? is_float(x->dtype())
                              : x->dtype() != DType::Int64 && x->dtype() != DType::BFloat16;
  for (const std::int64_t axis : op.axes) {
    if (x->shape()[axis] == 0 && !is_defined) {
      return declined("TensorRT does not define {} of no {}", op.label(), x->dtype());
    }
  }
  return bytes_or_wider(node);
}

NetTensors convert(const ops::Reduce& op, const Node& node, Net& net) {
  if (op.axes.empty()) return {net.input(0)};
  if (op.kind == ReduceKind::Min || op.kind == ReduceKind::Max) {
    return {extreme(net, op, node.input(0))};
  }
  const NetTensor x = for_accumulating(net, widened(net, node.input(0)));
  const DType dtype = net.result().dtype;
  if (op.kind == ReduceKind::Mean) return {narrowed(net, mean(net, x, op.axes), dtype)};
  const auto operation =
      op.kind == ReduceKind::Sum ? layers::ReduceOperation::Sum : layers::ReduceOperation::Prod;
  return {wrapped(net, reduce(net, operation, x, op.axes), dtype)};
}

Support check(const ops::Cumulative& op, const Node& node) {
  if (op.kind == ReduceKind::Product && !node.input(0)->shape()[op.axis].is_constant()) {
    return declined("TensorRT has running products only along an axis of fixed extent");
  }
  return accepted();
}

/// Each step doubles the number of elements that every position has taken in.
NetTensor running_product(Net& net, const ops::Cumulative& op, NetTensor x) {
  const auto shifted = [&](std::int64_t distance) {
    Shape before(x.rank(), 0);
    Shape after = before;
    before[op.axis] = op.reverse ? -distance : distance;
    after[op.axis] = -before[op.axis];
    return pad(net, x, before, after, 1);
  };
  for (std::int64_t reach = 1; reach < x.shape()[op.axis].constant(); reach *= 2) {
    x = elementwise(net, Operation::Prod, x, shifted(reach));
  }
  return op.exclusive ? shifted(1) : x;
}

NetTensors convert(const ops::Cumulative& op, const Node& /*node*/, Net& net) {
  const NetTensor x = for_accumulating(net, net.input(0));
  const DType dtype = net.result().dtype;
  if (op.kind == ReduceKind::Product) return {cast(net, running_product(net, op, x), dtype)};
  const NetTensor axis = scalar(net, static_cast<double>(op.axis), DType::Int32);
  const layers::CumulativeSum layer = {op.exclusive, op.reverse};
  return {cast(net, net.add(layer, {x, axis}, x.type), dtype)};
}

}  // namespace

void add_reduction(Converters& table) {
  table.add<ops::Reduce>(check, convert, Converters::Takes::StorageTypes);
  table.add<ops::Cumulative>(check, convert);
}

}  // namespace offramp::tensorrt
