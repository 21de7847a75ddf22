#include "ops/reduction.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

layers::ReduceOperation operation(ops::ReduceKind kind) {
  switch (kind) {
    case ops::ReduceKind::Mean: return layers::ReduceOperation::Avg;
    case ops::ReduceKind::Product: return layers::ReduceOperation::Prod;
    default: return parse_enum<layers::ReduceOperation>(to_text(kind));
  }
}

Support check(const ops::Reduce& op, const Node& node) {
  for (const std::int64_t axis : op.axes) {
    if (node.input(0)->shape()[axis] == 0) return declined("it reduces no elements");
  }
  return op.kind == ops::ReduceKind::Mean ? floats_only(node) : accepted();
}

NetTensors convert(const ops::Reduce& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  if (op.axes.empty()) return {x};
  const DType dtype = x.dtype() == DType::Bool ? DType::Int32 : x.dtype();
  const layers::Reduce layer = {operation(op.kind), axis_mask(op.axes)};
  const NetTensor reduced = net.add(layer, {cast(net, x, dtype)}, Type{dtype, net.result().shape});
  return {cast(net, reduced, x.dtype())};
}

}  // namespace

void add_reduction(Converters& table) { table.add<ops::Reduce>(check, convert); }

}  // namespace offramp::tensorrt
