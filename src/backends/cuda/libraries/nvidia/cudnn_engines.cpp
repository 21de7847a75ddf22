// Which of cuDNN's engines may run a graph, and how one is run.

#include <algorithm>

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "backends/cuda/libraries/nvidia/cudnn_graph.h"
#include "device/machine.h"
#include "support/error.h"
#include "support/log.h"

namespace offramp::cuda {
namespace cudnn {
namespace {

constexpr std::int64_t kMaxWorkspace = std::int64_t{1} << 30;

void* address_of(Role role, const Algorithm::Addresses& addresses) {
  switch (role) {
    case Role::First: return addresses.operands[0];
    case Role::Second: return addresses.operands[1];
    case Role::Third: return addresses.operands[2];
    case Role::Bias: return addresses.bias;
    case Role::Residual: return addresses.residual;
    case Role::Result: break;
  }
  return addresses.result;
}

bool loses_precision(cudnnBackendNumericalNote_t note, bool needs_all_of_fp32) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return true;
    // For float32, tensor cores mean TF32.
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return needs_all_of_fp32;
    // These round their transforms to the stored type, and spread one NaN over a whole tile.
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD: return true;
    default: return false;
  }
}

bool keeps_precision(const Descriptor& engine, const OperationGraph& graph) {
  const auto notes = engine.get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(
      notes, [&](auto note) { return loses_precision(note, graph.needs_all_of_fp32()); });
}

bool is_precompiled(const Descriptor& engine) {
  const auto notes = engine.get<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

Descriptor engine_of(const Descriptor& configuration) {
  return configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
}

/// An engine's number and its knobs, which name its kernel for any graph of the same operations.
class Setting {
 public:
  explicit Setting(const Descriptor& configuration)
      : engine_(engine_of(configuration)
                    .get<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1)
                    .at(0)) {
    for (const Descriptor& knob :
         configuration.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
      knobs_.emplace_back(
          knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                                           1)
              .at(0),
          knob.get<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1).at(0));
    }
  }

  Descriptor configuration_for(const OperationGraph& graph) const {
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    engine.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph.finalize()})
        .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, engine_)
        .finalize();
    require(is_precompiled(engine) && keeps_precision(engine, graph),
            "the engine would compile, or lose precision");
    std::vector<Descriptor> knobs;
    for (const auto& [type, value] : knobs_) {
      knobs.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, type)
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, value)
          .finalize();
    }
    Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configuration.link(CUDNN_ATTR_ENGINECFG_ENGINE, {engine});
    if (!knobs.empty()) configuration.link(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
    return configuration.finalize();
  }

 private:
  std::int64_t engine_;
  std::vector<std::pair<cudnnBackendKnobType_t, std::int64_t>> knobs_;
};

class Engine final : public Algorithm {
 public:
  Engine(const Descriptor& configuration, Setting setting, Bindings bindings)
      : setting_(std::move(setting)), bindings_(std::move(bindings)) {
    plan_->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
    builder_.finalize(*plan_, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    workspace_ =
        plan_->get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1)
            .at(0);
    require(workspace_ <= kMaxWorkspace, "it needs {} of workspace", byte_size(workspace_));
  }

  // The plan may have kernels to unload.
  ~Engine() override {
    const std::shared_ptr<void> current = gpu_.make_current();
    plan_.reset();
  }

  std::size_t workspace_bytes() const override { return workspace_; }

  void run(const Addresses& addresses, Stream stream) const override {
    std::vector<std::int64_t> ids;
    std::vector<const void*> pointers;
    for (const Role role : bindings_.roles) {
      ids.push_back(static_cast<std::int64_t>(role));
      pointers.push_back(address_of(role, addresses));
    }
    for (const auto& [id, value] : bindings_.scalars) {
      ids.push_back(id);
      pointers.push_back(&value);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, addresses.workspace)
        .finalize();

    // Not every engine's plan can be queued by two threads at once.
    const std::scoped_lock lock(mutex_);
    Handle::of_this_thread_or(builder_).execute(*plan_, pack, static_cast<cudaStream_t>(stream));
  }

  void prepare_thread() const override { Handle::of_this_thread(); }

  std::shared_ptr<const Algorithm> resized(const Problem& problem) const override {
    const auto* convolution = std::get_if<ConvolutionProblem>(&problem);
    require(convolution != nullptr, "cuDNN compiles attention for each shape");
    const OperationGraph graph = graph_of(*convolution);
    return std::make_shared<Engine>(setting_.configuration_for(graph), setting_, graph.bindings());
  }

 private:
  Setting setting_;
  Bindings bindings_;
  Gpu& gpu_ = current_gpu();
  Handle& builder_ = Handle::of_this_thread();
  std::unique_ptr<Descriptor> plan_ =
      std::make_unique<Descriptor>(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  std::int64_t workspace_ = 0;
  mutable std::mutex mutex_;
};

std::vector<Descriptor> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  try {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
        .finalize();
    return heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                           heuristic.count(CUDNN_ATTR_ENGINEHEUR_RESULTS));
  } catch (const Error& error) {
    log(LogLevel::Debug, "a heuristic has no engines: {}", error.what());
    return {};
  }
}

std::vector<Candidate> engines_for(const OperationGraph& graph) {
  const Descriptor finalized = graph.finalize();
  std::vector<Candidate> result;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations(finalized, mode)) {
      const Descriptor engine = engine_of(configuration);
      if (!keeps_precision(engine, graph)) continue;
      const auto build = [configuration, bindings = graph.bindings()] {
        return std::make_shared<Engine>(configuration, Setting(configuration), bindings);
      };
      result.push_back({build, is_precompiled(engine)});
    }
  }
  return result;
}

}  // namespace
}  // namespace cudnn

std::vector<Candidate> candidates(const ConvolutionProblem& problem) {
  return cudnn::engines_for(cudnn::graph_of(problem));
}

std::vector<Candidate> candidates(const AttentionProblem& problem) {
  return cudnn::engines_for(cudnn::graph_of(problem));
}

}  // namespace offramp::cuda
