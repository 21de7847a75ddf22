#include "ops/reduction.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

using ops::ReduceKind;

/// TensorRT does not promise to accumulate narrow floats in anything wider.
NetTensor widen(Net& net, const NetTensor& x) {
  return is_float(x.dtype()) ? cast(net, x, DType::Float32) : x;
}

NetTensor reduce(Net& net, layers::ReduceOperation operation, const NetTensor& x,
                 const Axes& axes) {
  return net.add(layers::Reduce{operation, axis_mask(axes)}, {x},
                 Type{x.dtype(), net.result().shape});
}

NetTensor extreme(Net& net, const ops::Reduce& op, const NetTensor& x) {
  const auto operation = parse_enum<layers::ReduceOperation>(to_text(op.kind));
  if (x.dtype() != DType::Bool) return reduce(net, operation, x, op.axes);
  // Not a cast: the maximum of no integers is negative, which would be true.
  const NetTensor reduced = reduce(net, operation, cast(net, x, DType::Int32), op.axes);
  return elementwise(net, Operation::Greater, reduced, 0);
}

NetTensor mean(Net& net, const NetTensor& x, const Axes& axes) {
  if (is_float(x.dtype())) return reduce(net, layers::ReduceOperation::Avg, widen(net, x), axes);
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
  return accepted();
}

NetTensors convert(const ops::Reduce& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  if (op.axes.empty()) return {x};
  if (op.kind == ReduceKind::Min || op.kind == ReduceKind::Max) return {extreme(net, op, x)};
  if (op.kind == ReduceKind::Mean) return {cast(net, mean(net, x, op.axes), x.dtype())};
  const auto operation =
      op.kind == ReduceKind::Sum ? layers::ReduceOperation::Sum : layers::ReduceOperation::Prod;
  return {cast(net, reduce(net, operation, widen(net, x), op.axes), x.dtype())};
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
  const NetTensor x = widen(net, net.input(0));
  const DType dtype = net.result().dtype;
  if (op.kind == ReduceKind::Product) return {cast(net, running_product(net, op, x), dtype)};
  const NetTensor axis = scalar(net, static_cast<double>(op.axis), DType::Int32);
  const layers::CumulativeSum layer = {op.exclusive, op.reverse};
  return {cast(net, net.add(layer, {x, axis}, x.type), dtype)};
}

}  // namespace

void add_reduction(Converters& table) {
  table.add<ops::Reduce>(check, convert);
  table.add<ops::Cumulative>(check, convert);
}

}  // namespace offramp::tensorrt
