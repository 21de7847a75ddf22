#include <dlfcn.h>

#include <cstdlib>

#include "backends/tensorrt/sdk/sdk.h"
#include "support/library.h"

namespace offramp::tensorrt::sdk {
namespace {

#ifdef TRT_MAJOR_RTX
constexpr bool kIsRtx = true;
#else
constexpr bool kIsRtx = false;
#endif

class Logger final : public nv::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    receive_message(static_cast<int>(severity), message);
  }
};

// TensorRT keeps the first logger it is given for as long as the process lives.
nv::ILogger* logger() {
  static auto* const instance = new Logger;
  return instance;
}

/// Looks in the SDK, on the loader's path, and in NVIDIA's wheel beside our package.
Library open_library(const std::string& path) {
  if (!path.empty()) return Library(path);
  const std::string file =
      fmt::format("{}.so.{}", kIsRtx ? "libtensorrt_rtx" : "libnvinfer", NV_TENSORRT_MAJOR);
  const char* root = std::getenv("TENSORRT_ROOT");
  if (root != nullptr && exists(std::filesystem::path(root) / "lib" / file)) {
    return Library(std::filesystem::path(root) / "lib" / file);
  }
  const std::filesystem::path wheel =
      install_folder().parent_path() / (kIsRtx ? "tensorrt_rtx_libs" : "tensorrt_libs") / file;
  try {
    return Library(file);
  } catch (const Error&) {
    if (!exists(wheel)) throw;
    return Library(wheel);
  }
}

void set_target([[maybe_unused]] nv::IBuilderConfig& config, const BuildRequest& request) {
#ifdef TRT_MAJOR_RTX
  using enum nv::ComputeCapability;
  // Other GPUs run what is built for the default targets.
  for (const auto target : {kSM75, kSM80, kSM86, kSM89, kSM120, kSM121}) {
    if (static_cast<int>(target) != request.capability) continue;
    checked(config.setNbComputeCapabilities(1) && config.setComputeCapability(target, 0),
            "build for this target");
  }
#else
  const Gpu* gpu = find_gpu(request.device);
  require(gpu != nullptr && gpu->properties().capability == request.capability,
          "this TensorRT builds only for the GPU that is here");
#endif
}

void add_profile(nv::IBuilder& builder, nv::IBuilderConfig& config, const BuildRequest& request) {
  nv::IOptimizationProfile* profile =
      checked(builder.createOptimizationProfile(), "make a profile");
  for (std::size_t index = 0; index < request.profile.size(); ++index) {
    const char* name = request.network.inputs[index].name.c_str();
    const auto& [min, opt, max] = request.profile[index];
    checked(profile->setDimensions(name, nv::OptProfileSelector::kMIN, to_native(min)) &&
                profile->setDimensions(name, nv::OptProfileSelector::kOPT, to_native(opt)) &&
                profile->setDimensions(name, nv::OptProfileSelector::kMAX, to_native(max)),
            "set a range of shapes");
  }
  checked(config.addOptimizationProfile(profile) >= 0, "use a profile");
}

#ifndef TRT_MAJOR_RTX
std::unique_ptr<nv::ITimingCache> use_timing_cache(nv::IBuilderConfig& config, const Bytes& saved) {
  std::unique_ptr<nv::ITimingCache> cache(config.createTimingCache(saved.data(), saved.size()));
  if (cache && config.setTimingCache(*cache, /*ignoreMismatch=*/false)) return cache;
  checked(saved.size() > 0, "use a timing cache");
  take_errors();
  return use_timing_cache(config, {});
}
#endif

class SdkDriver final : public Driver {
 public:
  explicit SdkDriver(const Library& library) : library_(library) {
    library.find(create_builder_, "createInferBuilder_INTERNAL");
    library.find(create_runtime_, "createInferRuntime_INTERNAL");
    library.find(create_refitter_, "createInferRefitter_INTERNAL");
    std::vector<int> version;
    for (const char* part : {"Major", "Minor", "Patch", "Build"}) {
      std::int32_t (*get)() = nullptr;
      library.find(get, fmt::format("getInferLib{}Version", part).c_str());
      version.push_back(get());
    }
    Dl_info place = {};
    dladdr(reinterpret_cast<void*>(create_builder_), &place);
    path_ = std::filesystem::absolute(place.dli_fname);
    info_ = {"cpp",
             kIsRtx,
             fmt::to_string(fmt::join(version, ".")),
             {install_folder() / "offramp-builder", path_}};
    // RTX changes its ABI between minor versions, and the others only add to theirs.
    require(version[0] == NV_TENSORRT_MAJOR &&
                (kIsRtx ? version[1] == NV_TENSORRT_MINOR : version[1] >= NV_TENSORRT_MINOR),
            "it was compiled for version {}.{}, but found {}", NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR,
            library_name(info_));
  }

  const Info& info() const override { return info_; }

  BuildResult build(const BuildRequest& request) override {
#ifndef TRT_MAJOR_RTX
    std::unique_ptr<nv::ITimingCache> timings;  // It must outlive the builder.
#endif
    const auto builder =
        owned(static_cast<nv::IBuilder*>(create_builder_(logger(), NV_TENSORRT_VERSION)),
              "create a builder");
#if defined(TRT_MAJOR_RTX) || NV_TENSORRT_MAJOR >= 11
    const nv::NetworkDefinitionCreationFlags flags = 0;  // Always strongly typed.
#else
    const auto flags = 1U << static_cast<int>(nv::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#endif
    const auto definition = owned(builder->createNetworkV2(flags), "create a network");
    definition->setName(kNetworkName);
    BuildResult result;
    for (const nv::ITensor* output : replay(request.network, *definition)) {
      result.outputs.emplace_back(from_native(output->getType()),
                                  from_native(output->getDimensions()));
    }
    const auto config = owned(builder->createBuilderConfig(), "configure a build");
    config->clearFlag(nv::BuilderFlag::kTF32);
    config->setProfilingVerbosity(nv::ProfilingVerbosity::kDETAILED);  // It keeps the metadata.
    set_target(*config, request);
    strip(request.network, *definition, *config);
    result.settings = configure(*config, request.settings);
    // Else 0 * x, x - x and x / x are taken for constants. Sparse kernels need the first.
    if (!config->getFlag(nv::BuilderFlag::kSPARSE_WEIGHTS)) {
      config->setFlag(nv::BuilderFlag::kSTRICT_NANS);
    }
    if (!request.profile.empty()) add_profile(*builder, *config, request);
#ifndef TRT_MAJOR_RTX
    timings = use_timing_cache(*config, request.timing_cache);
#endif
    result.plan = to_bytes(builder->buildSerializedNetwork(*definition, *config), "build it");
#ifndef TRT_MAJOR_RTX
    result.timing_cache = to_bytes(timings->serialize(), "save its timings");
#endif
    return result;
  }

  std::unique_ptr<Engine> load(const LoadRequest& request) override {
    auto* runtime = static_cast<nv::IRuntime*>(create_runtime_(logger(), NV_TENSORRT_VERSION));
    return load_engine(owned(runtime, "create a runtime"), request, [&](nv::ICudaEngine& engine) {
      return static_cast<nv::IRefitter*>(create_refitter_(&engine, logger(), NV_TENSORRT_VERSION));
    });
  }

  bool register_plugins(const std::string& path) override {
    nv::IPluginRegistry* (*registry)() = nullptr;
    library_.find(registry, "getPluginRegistry");
    return registry()->loadLibrary(path.c_str()) != nullptr;
  }

  void register_standard_plugins() override {
    const std::filesystem::path plugins =
        path_.parent_path() / fmt::format("libnvinfer_plugin.so.{}", NV_TENSORRT_MAJOR);
    if (kIsRtx || !exists(plugins)) return;
    bool (*initialize)(void* logger, const char* name_space) = nullptr;
    Library(plugins).find(initialize, "initLibNvInferPlugins");
    checked(initialize(logger(), ""), "register its own plugins");
  }

 private:
  Library library_;
  std::filesystem::path path_;
  void* (*create_builder_)(void* logger, std::int32_t version) = nullptr;
  void* (*create_runtime_)(void* logger, std::int32_t version) = nullptr;
  void* (*create_refitter_)(void* engine, void* logger, std::int32_t version) = nullptr;
  Info info_;
};

}  // namespace
}  // namespace offramp::tensorrt::sdk

offramp::tensorrt::Driver* offramp_create_tensorrt_driver(const char* library) {
  return new offramp::tensorrt::sdk::SdkDriver(offramp::tensorrt::sdk::open_library(library));
}
