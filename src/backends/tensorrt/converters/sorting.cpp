#include "ops/sorting.h"

#include <cmath>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/bytes.h"
#include "backends/tensorrt/converters/extremes.h"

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
/// chosen again by keys that all differ: the rank of the value, whether it `yields` to its equals,
/// if that is given, and then the position.
NetTensor stable_indices(Net& net, const NetTensor& x, const Size& k, bool largest,
                         const NetTensor& yields) {
  const Size& extent = x.shape()[1];
  const NetTensors found = top_k(net, x, k, largest);
  const NetTensor& values = found[0];
  const NetTensor chosen = dense_ranks(net, values);
  const NetTensor last = last_column(net, chosen);
  const NetTensor at_the_cut = elementwise(net, Operation::Equal, x, last_column(net, values));
  const NetTensor others = select(net, at_the_cut, last, elementwise(net, Operation::Sum, last, 1));
  const layers::Scatter scatter = {layers::ScatterMode::Element, 1};
  NetTensor ranks = net.add(scatter, {others, found[1], chosen}, others.type);
  if (yields.id != kNoTensor) {
    ranks = elementwise(net, Operation::Prod, ranks, 2);
    ranks = elementwise(net, Operation::Sum, ranks, cast(net, yields, DType::Int32));
  }

  const bool fits = net.symbols().known_at_most((k + 1) * extent * 2, kMaxExtent);
  const DType dtype = fits ? DType::Int32 : DType::Int64;
  const NetTensor stride = cast(net, net.sizes({&extent, 1}), dtype);
  const NetTensor major = elementwise(net, Operation::Prod, cast(net, ranks, dtype), stride);
  const NetTensor keys = elementwise(net, Operation::Sum, major, iota(net, extent, dtype));
  return top_k(net, keys, k, false)[1];
}

/// NaN has no place in TensorRT's order. It is sorted as infinity, and then parted from that.
NetTensor indices_with_nan(Net& net, const ops::TopK& op, const NetTensor& x) {
  const NetTensor nans = is_nan(net, x);
  const NetTensor numbers = select(net, nans, scalar(net, INFINITY, x.dtype()), x);
  const NetTensor yields = op.largest ? unary(net, layers::UnaryOperation::Not, nans) : nans;
  return stable_indices(net, numbers, op.k, op.largest, yields);
}

NetTensors convert(const ops::TopK& op, const Node& node, Net& net) {
  Axes order = axes_between(0, net.result().rank());
  std::swap(order[op.axis], order.back());
  const NetTensor x = transpose(net, widened(net, node.input(0)), order);
  Shape shape = x.shape();
  const Size extent = std::exchange(shape.back(), 1);
  const NetTensor rows = reshape(net, x, {product(shape), extent});
  shape.back() = op.k;

  const NetTensor indices = may_be_nan(node.input(0))
                                ? indices_with_nan(net, op, rows)
                                : stable_indices(net, rows, op.k, op.largest, {});
  const layers::Gather gather = {layers::GatherMode::Element, 1};
  NetTensors results = {net.add(gather, {rows, indices}, Type{rows.dtype(), indices.shape()}),
                        cast(net, indices, DType::Int64)};
  for (NetTensor& result : results) result = transpose(net, reshape(net, result, shape), order);
  return {narrowed(net, results[0], net.result().dtype), results[1]};
}

}  // namespace

void add_sorting(Converters& table) {
  table.add<ops::TopK>(check, convert, Converters::Takes::StorageTypes);
}

}  // namespace offramp::tensorrt
