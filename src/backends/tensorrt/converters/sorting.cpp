#include "ops/sorting.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/bytes.h"

namespace offramp::tensorrt {
namespace {

constexpr std::int64_t kMaxTopK = 3840;

Support check(const ops::TopK& op, const Node& node) {
  if (node.input(0)->dtype() == DType::Bool) return declined("TensorRT cannot sort bools");
  if (Support support = bytes_or_wider(node); !support) return support;
  if (op.k == 0) return declined("k is 0, and TensorRT takes at least 1");
  // A k that varies must be bounded whatever its symbols are, as min(n, 100) is.
  std::set<std::string> names;
  op.k.collect_symbols(names);
  Symbols unbounded;
  for (const std::string& name : names) unbounded.declare(name);
  if (!unbounded.known_at_most(op.k, kMaxTopK)) {
    return declined("k is {}, and TensorRT takes at most {}", op.k, kMaxTopK);
  }
  return accepted();
}

/// Along the last axis of a matrix.
NetTensors top_k(Net& net, const NetTensor& x, const Size& k, bool largest) {
  const Shape shape = {x.shape()[0], k};
  NetTensors inputs = {x};
  if (!k.is_constant()) inputs.push_back(reshape(net, net.sizes({&k, 1}), {}));
  const layers::TopK layer = {largest, k.is_constant() ? k.constant() : 1, axis_mask({1})};
  return net.add(layer, inputs, Types{{x.dtype(), shape}, {DType::Int32, shape}});
}

NetTensor last_column(Net& net, const NetTensor& x) {
  return slice(net, x, {0, x.shape()[1] - 1}, {x.shape()[0], 1}, {1, 1});
}

/// For each element of sorted rows, how many distinct values come before it.
NetTensor dense_ranks(Net& net, const NetTensor& sorted) {
  const NetTensor next =
      slice(net, sorted, {0, 1}, sorted.shape(), {1, 1}, layers::SampleMode::Clamp);
  const NetTensor same = elementwise(net, Operation::Equal, sorted, next);
  const NetTensor steps = cast(net, unary(net, layers::UnaryOperation::Not, same), DType::Int32);
  const NetTensors inputs = {steps, scalar(net, 1, DType::Int32)};
  return net.add(layers::CumulativeSum{.exclusive = true}, inputs, steps.type);
}

/// TensorRT promises no order among ties, nor which of them make the cut. So the elements are
/// chosen again by keys that all differ: the rank of the value, and then the position.
NetTensor stable_indices(Net& net, const NetTensor& x, const NetTensor& values,
                         const NetTensor& indices) {
  const Size& extent = x.shape()[1];
  const Size& k = values.shape()[1];
  const NetTensor chosen = dense_ranks(net, values);
  const NetTensor last = last_column(net, chosen);
  const NetTensor at_the_cut = elementwise(net, Operation::Equal, x, last_column(net, values));
  const NetTensor others = select(net, at_the_cut, last, elementwise(net, Operation::Sum, last, 1));
  const layers::Scatter scatter = {layers::ScatterMode::Element, 1};
  const NetTensor ranks = net.add(scatter, {others, indices, chosen}, others.type);

  const bool fits = net.symbols().known_at_most((k + 1) * extent, kMaxExtent);
  const DType dtype = fits ? DType::Int32 : DType::Int64;
  const NetTensor stride = cast(net, net.sizes({&extent, 1}), dtype);
  const NetTensor major = elementwise(net, Operation::Prod, cast(net, ranks, dtype), stride);
  const NetTensor keys = elementwise(net, Operation::Sum, major, iota(net, extent, dtype));
  return top_k(net, keys, k, false)[1];
}

NetTensors convert(const ops::TopK& op, const Node& node, Net& net) {
  Axes order = axes_between(0, net.result().rank());
  std::swap(order[op.axis], order.back());
  const NetTensor x = transpose(net, widened(net, node.input(0)), order);
  Shape shape = x.shape();
  const Size extent = std::exchange(shape.back(), 1);
  const NetTensor rows = reshape(net, x, {product(shape), extent});
  shape.back() = op.k;

  NetTensors results = top_k(net, rows, op.k, op.largest);
  results[1] = cast(net, stable_indices(net, rows, results[0], results[1]), DType::Int64);
  for (NetTensor& result : results) result = transpose(net, reshape(net, result, shape), order);
  return {narrowed(net, results[0], net.result().dtype), results[1]};
}

}  // namespace

void add_sorting(Converters& table) {
  table.add<ops::TopK>(check, convert, Converters::Takes::StorageTypes);
}

}  // namespace offramp::tensorrt
