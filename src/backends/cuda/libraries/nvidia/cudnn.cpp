// Convolution and attention through cuDNN's front end. That takes half a minute to compile, so no
// other file includes it.

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>
#include <dlfcn.h>

#include <algorithm>

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "backends/cuda/libraries/nvidia/cudnn_handle.h"
#include "device/machine.h"
#include "support/error.h"

/// Where the front end looks for cuDNN's functions.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace offramp::cuda {
namespace {

namespace fe = cudnn_frontend;
using Value = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr std::int64_t kMaxWorkspace = std::int64_t{1} << 30;

// Earlier ones have known faults in attention.
constexpr std::size_t kFirstVersionForAttention = 91002;

/// cuDNN's number for each of an algorithm's addresses.
enum Role : std::int64_t { First = 1, Second, Third, Bias, Residual, Result };

void check(fe::error_t status) {
  if (status.is_bad()) fail("cuDNN failed: {}", status.get_message());
}

fe::DataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return fe::DataType_t::HALF;
    case DType::BFloat16: return fe::DataType_t::BFLOAT16;
    case DType::Float32: return fe::DataType_t::FLOAT;
    // Through the front end, convolutions in float64 give wrong results.
    default: fail("cuDNN is given only floats of 16 or 32 bits");
  }
}

struct Placement {
  Dims extents;
  Dims strides;
};

Placement dense(const Dims& extents) {
  Dims strides(extents.size(), 1);
  for (std::size_t axis = extents.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * extents[axis];
  }
  return {extents, strides};
}

/// cuDNN lists an image's channels second, and attention's heads too, wherever they lie.
Placement with_second(const Dims& extents, std::ptrdiff_t axis) {
  Placement result = dense(extents);
  for (Dims* axes : {&result.extents, &result.strides}) {
    std::rotate(axes->begin() + 1, axes->begin() + axis, axes->begin() + axis + 1);
  }
  return result;
}

Placement channels_last(const Dims& extents) {
  return with_second(extents, std::ssize(extents) - 1);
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

/// A problem in cuDNN's terms, and the plans that have been listed for it.
class Operations final : public fe::graph::Graph {
 public:
  explicit Operations(const ConvolutionProblem& problem)
      : Operations(problem.dtype, problem.allows_tf32) {
    using Mode = fe::PointwiseMode_t;
    const auto as = [](Mode mode) { return fe::graph::Pointwise_attributes().set_mode(mode); };
    Value value = conv_fprop(input(First, channels_last(problem.input)),
                             input(Second, channels_last(problem.filters)),
                             fe::graph::Conv_fprop_attributes()
                                 .set_pre_padding(problem.pads_before)
                                 .set_post_padding(problem.pads_after)
                                 .set_stride(problem.strides)
                                 .set_dilation(problem.dilations));
    const Placement result = channels_last(problem.result);
    const auto& [has_bias, has_residual, activation] = problem.epilogue;
    // The engines that need no compiling take the residual before the bias.
    if (has_residual) value = pointwise(value, input(Residual, result), as(Mode::ADD));
    if (has_bias) {
      Dims extents(problem.result.size(), 1);
      extents.back() = problem.result.back();
      value = pointwise(value, input(Bias, channels_last(extents)), as(Mode::ADD));
    }
    if (activation == Activation::Relu) value = pointwise(value, as(Mode::RELU_FWD));
    if (activation == Activation::GeluTanh)
      value = pointwise(value, as(Mode::GELU_APPROX_TANH_FWD));
    finish(value, result);
  }

  explicit Operations(const AttentionProblem& problem) : Operations(problem.dtype, false) {
    require(fe::detail::get_backend_version() >= kFirstVersionForAttention,
            "attention needs cuDNN 9.10.2");
    require(problem.dtype == DType::Float16 || problem.dtype == DType::BFloat16,
            "cuDNN's attention takes only floats of 16 bits");
    require(problem.keys > 1 && (problem.queries > 1 || !problem.causal),
            "cuDNN's attention needs more than one visible key");
    const auto [mixed, statistics] =
        sdpa(input(First, heads_of(problem, 0)), input(Second, heads_of(problem, 1)),
             input(Third, heads_of(problem, 2)),
             fe::graph::SDPA_attributes()
                 .set_generate_stats(false)
                 .set_attn_scale(static_cast<float>(problem.scale))
                 .set_causal_mask(problem.causal));
    finish(mixed, with_second({problem.batch, problem.queries, problem.heads, problem.depth}, 2));
  }

  // A plan may have kernels to unload.
  ~Operations() override {
    const std::shared_ptr<void> current = gpu_.make_current();
    plans.execution_plans.clear();
  }

  bool keeps_precision(std::int64_t plan) const {
    return std::ranges::none_of(plans.numeric_notes.at(plan), [&](fe::NumericalNote_t note) {
      switch (note) {
        case fe::NumericalNote_t::DOWN_CONVERT_INPUTS:
        case fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION:
        case fe::NumericalNote_t::NONDETERMINISTIC: return true;
        // For float32, tensor cores mean TF32.
        case fe::NumericalNote_t::TENSOR_CORE: return needs_all_of_fp32_;
        // These round their transforms to the stored type, and spread one NaN over a whole tile.
        case fe::NumericalNote_t::FFT:
        case fe::NumericalNote_t::WINOGRAD: return true;
        default: return false;
      }
    });
  }

  bool is_precompiled(std::int64_t plan) const {
    return std::ranges::count(plans.behavior_notes.at(plan),
                              fe::BehaviorNote_t::RUNTIME_COMPILATION) == 0;
  }

 private:
  Operations(DType dtype, bool allows_tf32)
      : needs_all_of_fp32_(dtype == DType::Float32 && !allows_tf32) {
    // Making a handle has loaded it.
    static std::once_flag opening;
    std::call_once(opening,
                   [] { fe::cudnn_dlhandle = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD); });
    set_io_data_type(data_type(dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    // The front end would otherwise load the CUDA runtime, to ask.
    set_sm_version(gpu_.properties().capability);
  }

  Value input(Role role, const Placement& placement) {
    return tensor(fe::graph::Tensor_attributes()
                      .set_uid(role)
                      .set_dim(placement.extents)
                      .set_stride(placement.strides));
  }

  void finish(const Value& result, const Placement& placement) {
    result->set_output(true)
        .set_uid(Result)
        .set_dim(placement.extents)
        .set_stride(placement.strides);
    check(validate());
    CudnnHandle::of_this_thread().use(
        nullptr, [&](cudnnHandle_t handle) { check(build_operation_graph(handle)); });
  }

  Gpu& gpu_ = current_gpu();
  bool needs_all_of_fp32_;
};

class Engine final : public Algorithm {
 public:
  Engine(std::shared_ptr<Operations> operations, std::int64_t plan)
      : operations_(std::move(operations)), plan_(plan) {
    check(operations_->build_plan_at_index(plan));
    check(operations_->get_workspace_size_plan_at_index(plan, workspace_));
    require(workspace_ <= kMaxWorkspace, "it needs {} of workspace", byte_size(workspace_));
    check(operations_->get_engine_and_knobs_at_index(plan, number_, knobs_));
    // The front end has no names for knobs that are deprecated.
    knobs_.erase(fe::KnobType_t::NOT_SET);
  }

  std::size_t workspace_bytes() const override { return workspace_; }

  void run(const Addresses& at, Stream stream) const override {
    std::unordered_map<std::int64_t, void*> pointers = {
        {First, at.operands[0]}, {Second, at.operands[1]}, {Third, at.operands[2]},
        {Bias, at.bias},         {Residual, at.residual},  {Result, at.result}};
    // Not every engine's plan can be queued by two threads at once.
    const std::scoped_lock lock(mutex_);
    CudnnHandle::of_this_thread_or(builder_).use(stream, [&](cudnnHandle_t handle) {
      check(operations_->execute_plan_at_index(handle, pointers, at.workspace, plan_));
    });
  }

  void prepare_thread() const override { CudnnHandle::of_this_thread(); }

  std::shared_ptr<const Algorithm> resized(const Problem& problem) const override {
    const auto* convolution = std::get_if<ConvolutionProblem>(&problem);
    require(convolution != nullptr, "cuDNN compiles attention for each shape");
    auto operations = std::make_shared<Operations>(*convolution);
    check(operations->create_execution_plan(number_, knobs_));
    require(operations->is_precompiled(0) && operations->keeps_precision(0),
            "the engine would compile, or lose precision");
    return std::make_shared<Engine>(std::move(operations), 0);
  }

 private:
  std::shared_ptr<Operations> operations_;
  std::int64_t plan_;
  std::int64_t workspace_ = 0;
  std::int64_t number_ = 0;
  std::unordered_map<fe::KnobType_t, std::int64_t> knobs_;
  CudnnHandle& builder_ = CudnnHandle::of_this_thread();
  mutable std::mutex mutex_;
};

std::vector<Candidate> engines_for(const std::shared_ptr<Operations>& operations) {
  check(operations->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
  std::vector<Candidate> result;
  for (std::int64_t plan = 0; plan < operations->get_execution_plan_count(); ++plan) {
    if (!operations->keeps_precision(plan)) continue;
    result.push_back({[=] { return std::make_shared<Engine>(operations, plan); },
                      operations->is_precompiled(plan)});
  }
  return result;
}

}  // namespace

std::vector<Candidate> candidates(const ConvolutionProblem& problem) {
  return engines_for(std::make_shared<Operations>(problem));
}

std::vector<Candidate> candidates(const AttentionProblem& problem) {
  return engines_for(std::make_shared<Operations>(problem));
}

}  // namespace offramp::cuda
