#pragma once

#include <map>

#include "backends/cuda/libraries/libraries.h"
#include "backends/cuda/libraries/nvidia/cudnn_api.h"

namespace offramp::cuda::cudnn {

/// Which of an algorithm's addresses a tensor has. The value is its id in cuDNN.
enum class Role : std::int64_t { First = 1, Second, Third, Bias, Residual, Result };

/// What a run must tell cuDNN.
struct Bindings {
  std::vector<Role> roles;
  std::map<std::int64_t, float> scalars;  ///< By id.
};

struct Placement {
  Dims extents;
  Dims strides;
};

cudnnDataType_t data_type(DType dtype);

/// Operations that cuDNN is to fuse. Each takes its result as the last argument.
class OperationGraph {
 public:
  using Value = Descriptor;

  /// `dtype` is that of the tensors in memory.
  explicit OperationGraph(DType dtype, bool allows_tf32 = false);

  Value in_memory(Role role, const Placement& placement);
  Value scalar(float value);

  /// A value between two operations, by default in the type of sums.
  Value between(const Placement& placement);
  Value between(const Placement& placement, cudnnDataType_t type);

  void convolve(const ConvolutionProblem& problem, const Value& x, const Value& w, const Value& y);
  void multiply(const Value& left, const Value& right, const Value& y);
  void reduce(cudnnReduceTensorOp_t kind, const Value& x, const Value& y);
  void apply(cudnnPointwiseMode_t mode, const std::vector<Value>& operands, const Value& y);

  /// Each element's index along `axis`.
  void enumerate(std::int64_t axis, const Value& x, const Value& y);

  Descriptor finalize() const;
  const Bindings& bindings() const { return bindings_; }
  bool needs_all_of_fp32() const { return needs_all_of_fp32_; }

 private:
  void add_pointwise(Descriptor& function, const std::vector<Value>& operands, const Value& y);
  void set_factor(Descriptor& operation, Descriptor::Name name, double factor) const;

  cudnnDataType_t stored_;
  cudnnDataType_t computed_;
  bool needs_all_of_fp32_;
  std::vector<Descriptor> operations_;
  Bindings bindings_;
  std::int64_t last_id_ = static_cast<std::int64_t>(Role::Result);
};

OperationGraph graph_of(const ConvolutionProblem& problem);
OperationGraph graph_of(const AttentionProblem& problem);

}  // namespace offramp::cuda::cudnn
