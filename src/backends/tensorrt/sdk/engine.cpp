#include <map>
#include <mutex>
#include <utility>

#include "backends/tensorrt/sdk/sdk.h"
#include "support/json.h"
#include "tensor/dtype.h"

namespace offramp::tensorrt::sdk {
namespace {

/// Members go in reverse order, so the runtime outlives the engine, and that its settings.
struct Loaded {
  std::shared_ptr<nv::IRuntime> runtime;
  std::unique_ptr<nv::ICudaEngine> engine;
#ifdef TRT_MAJOR_RTX
  std::unique_ptr<nv::IRuntimeCache> kernels;
  std::map<Kernels, std::unique_ptr<nv::IRuntimeConfig>> configs;
#endif
  BindingNames names;
  bool streams_weights = false;
  mutable std::mutex mutex;

  /// The contexts of TensorRT for RTX share a kernel cache, which it does not promise to guard. A
  /// captured graph calls none of them, so it never waits here.
  std::unique_lock<std::mutex> take_turn() const {
#ifdef TRT_MAJOR_RTX
    return std::unique_lock(mutex);
#else
    return {};
#endif
  }
};

struct Profiler final : nv::IProfiler {
  void reportLayerTime(const char* name, float milliseconds) noexcept override {
    times.emplace_back(name, milliseconds);
  }

  std::vector<std::pair<std::string, double>> times;
};

class SdkExecution final : public Execution {
 public:
  SdkExecution(std::shared_ptr<const Loaded> loaded, [[maybe_unused]] Kernels kernels)
      : loaded_(std::move(loaded)) {
#ifdef TRT_MAJOR_RTX
    nv::IRuntimeConfig* settings = loaded_->configs.at(kernels).get();
#else
    const auto settings = nv::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#endif
    const auto turn = loaded_->take_turn();
    context_ = owned(loaded_->engine->createExecutionContext(settings), "create a context");
  }

  ~SdkExecution() override {
    const auto turn = loaded_->take_turn();
    context_.reset();
  }

  Needs set_shapes(const std::vector<Dims>& input_shapes, bool for_any_shape) override {
    const auto turn = loaded_->take_turn();
    for (std::size_t index = 0; index < input_shapes.size(); ++index) {
      const char* name = loaded_->names.inputs.at(index).c_str();
      checked(context_->setInputShape(name, to_native(input_shapes[index])), "set a shape");
    }
    Needs needs;
    for (const std::string& name : loaded_->names.outputs) {
      needs.output_shapes.push_back(from_native(context_->getTensorShape(name.c_str())));
    }
    // Only the engine's figure is said to count the memory that weights are streamed through.
    needs.scratch_bytes = for_any_shape || loaded_->streams_weights
                              ? loaded_->engine->getDeviceMemorySizeV2()
                              : context_->updateDeviceMemorySizeForShapes();
    return needs;
  }

  void enqueue(const std::vector<void*>& addresses, const Tensor& scratch, Stream stream) override {
    const auto turn = loaded_->take_turn();
    context_->setDeviceMemoryV2(scratch.data(), scratch.element_count());
    auto address = addresses.begin();
    for (const auto* names : {&loaded_->names.inputs, &loaded_->names.outputs}) {
      for (const std::string& name : *names) {
        checked(context_->setTensorAddress(name.c_str(), *address++), "bind a tensor");
      }
    }
    checked(context_->enqueueV3(static_cast<cudaStream_t>(stream)), "run an engine");
  }

  bool can_capture([[maybe_unused]] Stream stream) override {
#ifdef TRT_MAJOR_RTX
    const auto turn = loaded_->take_turn();
    return context_->isStreamCapturable(static_cast<cudaStream_t>(stream));
#else
    return true;
#endif
  }

  void start_profiling() override { context_->setProfiler(&profiler_); }

  std::vector<std::pair<std::string, double>> take_layer_times() override {
    return std::exchange(profiler_.times, {});
  }

  std::string describe_layers() override {
    const auto inspector = owned(loaded_->engine->createEngineInspector(), "inspect an engine");
    checked(inspector->setExecutionContext(context_.get()), "inspect a context");
    return checked(inspector->getEngineInformation(nv::LayerInformationFormat::kJSON),
                   "describe an engine");
  }

 private:
  std::shared_ptr<const Loaded> loaded_;
  Profiler profiler_;
  std::unique_ptr<nv::IExecutionContext> context_;
};

std::string name_of(nv::DataType type) {
  try {
    return std::string(to_text(from_native(type)));
  } catch (const Error&) {
    return "";
  }
}

Json describe_tensor(const nv::ICudaEngine& engine, const char* name) {
  const bool is_input = engine.getTensorIOMode(name) == nv::TensorIOMode::kINPUT;
  const Dims shape = from_native(engine.getTensorShape(name));
  const bool is_on_host = engine.isShapeInferenceIO(name) ||
                          engine.getTensorLocation(name) == nv::TensorLocation::kHOST;
  Json tensor = {{"name", name},
                 {"is_input", is_input},
                 {"dtype", name_of(engine.getTensorDataType(name))},
                 {"shape", shape},
                 {"is_linear", engine.getTensorFormat(name) == nv::TensorFormat::kLINEAR},
                 {"is_on_host", is_on_host}};
  if (!is_input) return tensor;
  const bool varies = std::ranges::count(shape, -1) > 0;
  using enum nv::OptProfileSelector;
  for (const auto end : {kMIN, kOPT, kMAX}) {
    tensor["profile"].push_back(varies ? from_native(engine.getProfileShape(name, 0, end)) : shape);
  }
  return tensor;
}

class SdkEngine final : public Engine {
 public:
  explicit SdkEngine(std::shared_ptr<const Loaded> loaded) : loaded_(std::move(loaded)) {}

  std::unique_ptr<Execution> create_execution(Kernels kernels) override {
    return std::make_unique<SdkExecution>(loaded_, kernels);
  }

  Bytes kernel_cache() override {
    const auto turn = loaded_->take_turn();
#ifdef TRT_MAJOR_RTX
    return to_bytes(loaded_->kernels->serialize(), "save its kernels");
#else
    return {};
#endif
  }

  std::string describe_tensors() override {
    Json tensors = Json::array();
    for (std::int32_t index = 0; index < loaded_->engine->getNbIOTensors(); ++index) {
      tensors.push_back(describe_tensor(*loaded_->engine, loaded_->engine->getIOTensorName(index)));
    }
    return dump(tensors);
  }

 private:
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace

std::unique_ptr<Engine> load_engine(std::shared_ptr<nv::IRuntime> runtime,
                                    const LoadRequest& request,
                                    const CreateRefitter& create_refitter) {
  const auto& [plan, kernel_cache, names, settings, weights] = request;
  if (settings.allows_host_code) runtime->setEngineHostCodeAllowed(true);
  if (settings.dla_core) {
    require(*settings.dla_core < runtime->getNbDLACores(),
            "dla_core is {}, but this machine has {}", *settings.dla_core,
            counted(runtime->getNbDLACores(), "DLA core"));
    runtime->setDLACore(static_cast<std::int32_t>(*settings.dla_core));
  }
  auto loaded = std::make_shared<Loaded>();
  loaded->runtime = std::move(runtime);
  loaded->names = names;
  loaded->engine =
      owned(loaded->runtime->deserializeCudaEngine(plan.data(), plan.size()), "load an engine");
  if (!weights.empty()) {
    supply_weights(*owned(create_refitter(*loaded->engine), "create a refitter"), weights);
  }
  if (settings.weight_budget) {
    const std::int64_t streamable = loaded->engine->getStreamableWeightsSize();
    loaded->streams_weights = *settings.weight_budget < streamable;
    checked(streamable == 0 || loaded->engine->setWeightStreamingBudgetV2(
                                   std::min(*settings.weight_budget, streamable)),
            "keep to the budget of weight_streaming");
  }
#ifdef TRT_MAJOR_RTX
  for (const Kernels kernels : {Kernels::ForEachShape, Kernels::General}) {
    const auto& config = loaded->configs[kernels] =
        owned(loaded->engine->createRuntimeConfig(), "configure an engine");
    config->setExecutionContextAllocationStrategy(
        nv::ExecutionContextAllocationStrategy::kUSER_MANAGED);
    // A CUDA graph would freeze the slow kernels that stand in while the fast ones compile lazily.
    using enum nv::DynamicShapesKernelSpecializationStrategy;
    config->setDynamicShapesKernelSpecializationStrategy(kernels == Kernels::General ? kNONE
                                                                                     : kEAGER);
  }
  loaded->kernels =
      owned(loaded->configs.begin()->second->createRuntimeCache(), "create a kernel cache");
  if (kernel_cache.size() > 0 &&
      !loaded->kernels->deserialize(kernel_cache.data(), kernel_cache.size())) {
    take_errors();
  }
  for (const auto& [kernels, config] : loaded->configs) {
    checked(config->setRuntimeCache(*loaded->kernels), "use a kernel cache");
  }
#endif
  return std::make_unique<SdkEngine>(std::move(loaded));
}

}  // namespace offramp::tensorrt::sdk
