// Convolution and attention, spelled as the patterns that cuDNN's engines recognise.

#include <algorithm>
#include <limits>

#include "backends/cuda/libraries/nvidia/cudnn_graph.h"
#include "support/error.h"

namespace offramp::cuda::cudnn {
namespace {

using Value = OperationGraph::Value;

// Earlier ones have known faults in attention.
constexpr std::size_t kFirstVersionForAttention = 91002;

Placement dense(const Dims& extents) {
  Dims strides(extents.size(), 1);
  for (std::size_t axis = extents.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * extents[axis];
  }
  return {extents, strides};
}

/// cuDNN lists the channels second, wherever they lie.
Placement channels_last(const Dims& extents) {
  Placement result = dense(extents);
  for (Dims* axes : {&result.extents, &result.strides}) {
    std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  }
  return result;
}

/// [batch, heads, tokens, depth]
Placement heads_of(const AttentionProblem& problem, std::size_t operand) {
  const std::int64_t heads = operand == 0 ? problem.heads : problem.key_heads;
  const std::int64_t tokens = operand == 0 ? problem.queries : problem.keys;
  Placement result = dense({problem.batch, heads, tokens, problem.depth});
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (result.extents[axis] == 1) continue;
    result.strides[axis] = problem.strides.at(operand).at(axis);
    require(result.strides[axis] > 0, "cuDNN's attention takes no operand that is broadcast");
  }
  return result;
}

Placement swapped(Placement placement, std::size_t first, std::size_t second) {
  std::swap(placement.extents[first], placement.extents[second]);
  std::swap(placement.strides[first], placement.strides[second]);
  return placement;
}

Value hide_later_keys(OperationGraph& graph, const Value& scores, const Placement& square) {
  const Value query = graph.between(square, CUDNN_DATA_INT32);
  const Value key = graph.between(square, CUDNN_DATA_INT32);
  const Value visible = graph.between(square, CUDNN_DATA_BOOLEAN);
  const Value hidden = graph.scalar(-std::numeric_limits<float>::infinity());
  Value result = graph.between(square);
  graph.enumerate(2, scores, query);
  graph.enumerate(3, scores, key);
  graph.apply(CUDNN_POINTWISE_CMP_GE, {query, key}, visible);
  graph.apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, visible}, result);
  return result;
}

void softmax(OperationGraph& graph, const Value& x, const Placement& square, const Value& y) {
  const Placement column = dense({square.extents[0], square.extents[1], square.extents[2], 1});
  const Value largest = graph.between(column);
  const Value shifted = graph.between(square);
  const Value powers = graph.between(square);
  const Value sum = graph.between(column);
  graph.reduce(CUDNN_REDUCE_TENSOR_MAX, x, largest);
  graph.apply(CUDNN_POINTWISE_SUB, {x, largest}, shifted);
  graph.apply(CUDNN_POINTWISE_EXP, {shifted}, powers);
  graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, sum);
  // Only training reads the logarithm of the sum, but the pattern has it all the same.
  const Value logarithm = graph.between(column);
  graph.apply(CUDNN_POINTWISE_LOG, {sum}, logarithm);
  graph.apply(CUDNN_POINTWISE_ADD, {largest, logarithm}, graph.between(column));
  graph.apply(CUDNN_POINTWISE_DIV, {powers, sum}, y);
}

}  // namespace

OperationGraph graph_of(const ConvolutionProblem& problem) {
  OperationGraph graph(problem.dtype, problem.allows_tf32);
  const Epilogue& epilogue = problem.epilogue;
  const Placement result = channels_last(problem.result);
  const bool activates = epilogue.activation != Activation::None;
  int remaining = int{epilogue.residual} + int{epilogue.bias} + int{activates};
  const auto next_value = [&] {
    return remaining-- == 0 ? graph.in_memory(Role::Result, result) : graph.between(result);
  };

  Value value = next_value();
  graph.convolve(problem, graph.in_memory(Role::First, channels_last(problem.input)),
                 graph.in_memory(Role::Second, channels_last(problem.filters)), value);
  const auto append = [&](cudnnPointwiseMode_t mode, std::vector<Value> operands) {
    operands.insert(operands.begin(), std::exchange(value, next_value()));
    graph.apply(mode, operands, value);
  };
  // The engines that need no compiling take the residual before the bias.
  if (epilogue.residual) append(CUDNN_POINTWISE_ADD, {graph.in_memory(Role::Residual, result)});
  if (epilogue.bias) {
    Dims extents(problem.result.size(), 1);
    extents.back() = problem.result.back();
    append(CUDNN_POINTWISE_ADD, {graph.in_memory(Role::Bias, channels_last(extents))});
  }
  if (activates) {
    const bool is_relu = epilogue.activation == Activation::Relu;
    append(is_relu ? CUDNN_POINTWISE_RELU_FWD : CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, {});
  }
  return graph;
}

OperationGraph graph_of(const AttentionProblem& problem) {
  require(version() >= kFirstVersionForAttention, "attention needs cuDNN 9.10.2");
  require(problem.dtype == DType::Float16 || problem.dtype == DType::BFloat16,
          "cuDNN's attention takes only floats of 16 bits");
  require(problem.depth % 8 == 0, "cuDNN's attention needs a depth that is a multiple of 8");
  require(problem.keys > 1 && (problem.queries > 1 || !problem.causal),
          "cuDNN's attention needs more than one visible key");

  OperationGraph graph(problem.dtype);
  const Placement square = dense({problem.batch, problem.heads, problem.queries, problem.keys});
  const Value products = graph.between(square);
  graph.multiply(graph.in_memory(Role::First, heads_of(problem, 0)),
                 graph.in_memory(Role::Second, swapped(heads_of(problem, 1), 2, 3)), products);

  Value scores = graph.between(square);
  graph.apply(CUDNN_POINTWISE_MUL, {products, graph.scalar(static_cast<float>(problem.scale))},
              scores);
  if (problem.causal) scores = hide_later_keys(graph, scores, square);
  const Value weights = graph.between(square, data_type(problem.dtype));
  softmax(graph, scores, square, weights);

  const Placement result = dense({problem.batch, problem.queries, problem.heads, problem.depth});
  graph.multiply(weights, graph.in_memory(Role::Third, heads_of(problem, 2)),
                 graph.in_memory(Role::Result, swapped(result, 1, 2)));
  return graph;
}

}  // namespace offramp::cuda::cudnn
