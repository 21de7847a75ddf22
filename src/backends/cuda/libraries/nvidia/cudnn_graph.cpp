#include "backends/cuda/libraries/nvidia/cudnn_graph.h"

#include "support/error.h"

namespace offramp::cuda::cudnn {
namespace {

constexpr std::int64_t kAlignment = 16;

Descriptor tensor(std::int64_t id, cudnnDataType_t type, const Placement& placement) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kAlignment)
      .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, placement.extents)
      .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, placement.strides);
}

Descriptor pointwise(cudnnPointwiseMode_t mode, cudnnDataType_t precision) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
}

}  // namespace

cudnnDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Float32: return CUDNN_DATA_FLOAT;
    case DType::Float64: return CUDNN_DATA_DOUBLE;
    default: fail("cuDNN is given only floats of 16 bits or more");
  }
}

OperationGraph::OperationGraph(DType dtype, bool allows_tf32)
    : stored_(data_type(dtype)),
      computed_(dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
      needs_all_of_fp32_(dtype == DType::Float32 && !allows_tf32) {}

Descriptor OperationGraph::in_memory(Role role, const Placement& placement) {
  bindings_.roles.push_back(role);
  return tensor(static_cast<std::int64_t>(role), stored_, placement).finalize();
}

Descriptor OperationGraph::scalar(float value) {
  bindings_.scalars[++last_id_] = value;
  return tensor(last_id_, CUDNN_DATA_FLOAT, {{1, 1, 1, 1}, {1, 1, 1, 1}})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
      .finalize();
}

Descriptor OperationGraph::between(const Placement& placement) {
  return between(placement, computed_);
}

Descriptor OperationGraph::between(const Placement& placement, cudnnDataType_t type) {
  return tensor(++last_id_, type, placement)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
      .finalize();
}

void OperationGraph::convolve(const ConvolutionProblem& problem, const Value& x, const Value& w,
                              const Value& y) {
  const std::int64_t axes = std::ssize(problem.strides);
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed_)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, axes)
      .set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, problem.pads_before)
      .set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, problem.pads_after)
      .set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, problem.dilations)
      .set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, problem.strides);

  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {x})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {w})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {y})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window.finalize()});
  set_factor(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1);
  set_factor(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0);
  operations_.push_back(operation.finalize());
}

void OperationGraph::multiply(const Value& left, const Value& right, const Value& y) {
  Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  product.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed_);
  operations_.push_back(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                            .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, {left})
                            .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, {right})
                            .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, {y})
                            .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, {product.finalize()})
                            .finalize());
}

void OperationGraph::reduce(cudnnReduceTensorOp_t kind, const Value& x, const Value& y) {
  Descriptor reduction(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  reduction.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed_)
      .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind);
  operations_.push_back(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, {reduction.finalize()})
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, {x})
                            .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {y})
                            .finalize());
}

void OperationGraph::apply(cudnnPointwiseMode_t mode, const std::vector<Value>& operands,
                           const Value& y) {
  const bool compares = mode >= CUDNN_POINTWISE_CMP_EQ && mode <= CUDNN_POINTWISE_CMP_LE;
  Descriptor function = pointwise(mode, compares ? CUDNN_DATA_BOOLEAN : computed_);
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN);
  }
  add_pointwise(function, operands, y);
}

void OperationGraph::enumerate(std::int64_t axis, const Value& x, const Value& y) {
  Descriptor function = pointwise(CUDNN_POINTWISE_GEN_INDEX, computed_);
  add_pointwise(function.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis), {x}, y);
}

Descriptor OperationGraph::finalize() const {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_);
  Handle::of_this_thread().finalize(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  return graph;
}

void OperationGraph::add_pointwise(Descriptor& function, const std::vector<Value>& operands,
                                   const Value& y) {
  constexpr std::array kOperands = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.finalize()})
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y});
  for (std::size_t i = 0; i < operands.size(); ++i) operation.link(kOperands.at(i), {operands[i]});
  set_factor(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
  set_factor(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
  operations_.push_back(operation.finalize());
}

void OperationGraph::set_factor(Descriptor& operation, Descriptor::Name name, double factor) const {
  if (computed_ == CUDNN_DATA_DOUBLE) {
    operation.set(name, CUDNN_TYPE_DOUBLE, factor);
  } else {
    operation.set(name, CUDNN_TYPE_FLOAT, static_cast<float>(factor));
  }
}

}  // namespace offramp::cuda::cudnn
