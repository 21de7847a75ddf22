#include "backends/cuda/cuda.h"

#include <algorithm>

#include "backends/compile_context.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/nvrtc.h"
#include "backends/cuda/libraries/libraries.h"
#include "backends/cuda/lower/quantized.h"
#include "backends/cuda/routines/routines.h"
#include "backends/cuda/schedule/spares.h"
#include "backends/cuda/schedule/tuner.h"
#include "ops/quantized_layers.h"
#include "support/json.h"
#include "support/log.h"
#include "support/nesting.h"
#include "support/progress.h"

namespace offramp::cuda {
namespace {

constexpr int kUsualMultiprocessors = 128;
constexpr int kMaxMultiprocessors = 1 << 12;
constexpr std::string_view kRemedy = "compiling kernels again";

/// What an earlier compilation left: who won each timing, and machine code by its kernel's key.
struct Saved {
  Winners winners = {};
  std::shared_ptr<Binaries> binaries = std::make_shared<Binaries>();
  std::optional<int> multiprocessors = std::nullopt;  ///< What its estimates were made for.
  bool exists = false;
  CompileContext context = {};
};

// The first blob describes the rest, which are one kernel each.
Saved read_saved(std::span<const Bytes> blobs, const Target& target,
                 const CompileContext& context) {
  Saved saved = {.exists = true};
  try {
    const Json header = Json::parse(shallow_json(blobs.empty() ? "" : blobs[0].view()));
    if (const int capability = header.at("capability"); capability != target.capability) {
      context.announce_rebuild(kRemedy, fmt::format("they were compiled for sm{}, and this is sm{}",
                                                    capability, target.capability));
      return {};
    }
    saved.winners = header.at("winners").get<Winners>();
    if (const int count = header.value("multiprocessors", 0); count > 0) {
      saved.multiprocessors = std::min(count, kMaxMultiprocessors);
    }
    // The NVRTC that is loaded is one whose code this driver runs.
    if (const int cuda = header.value("cuda", 0); cuda > nvrtc_major_version()) {
      context.announce_rebuild(
          kRemedy, fmt::format("they were compiled for CUDA {}, and this is CUDA {}", cuda,
                               nvrtc_major_version()));
      return {.winners = std::move(saved.winners)};
    }
    const auto keys = header.at("kernels").get<std::vector<std::string>>();
    for (std::size_t index = 1; index < std::min(keys.size() + 1, blobs.size()); ++index) {
      (*saved.binaries)[keys[index - 1]] = blobs[index];
    }
  } catch (const Json::exception& error) {
    context.announce_rebuild(kRemedy, fmt::format("their list cannot be read: {}", error.what()));
    return {};
  }
  return saved;
}

/// Stands for the back end before a schedule, so that the kernels of its nested graphs are saved
/// and restored with its own.
class BodyCompiler final : public Backend {
 public:
  using Compile = std::function<std::unique_ptr<Executable>(const Graph&)>;

  BodyCompiler(const Backend& backend, Compile compile)
      : backend_(backend), compile_(std::move(compile)) {}

  std::string_view name() const override { return backend_.name(); }
  Device device() const override { return backend_.device(); }
  Support supports(const Node& node) const override { return backend_.supports(node); }
  bool waits(const Node& node) const override { return backend_.waits(node); }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> body,
                                      const CompileContext& /*context*/) const override {
    return compile_(*body);
  }

 private:
  const Backend& backend_;
  Compile compile_;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Graph& region, const Target& target, Gpu* gpu, bool timing,
                 const Backend& backend, const Saved& saved)
      : target_(target),
        bodies_(backend,
                [=, this, &backend](const Graph& body) {
                  auto nested =
                      std::make_unique<CudaExecutable>(body, target, gpu, timing, backend, saved);
                  // A body is timed only when it first runs, so all that may win is kept.
                  std::ranges::copy(nested->tuner_.kernels(), std::back_inserter(nested_kernels_));
                  std::ranges::copy(nested->spare_kernels(), std::back_inserter(nested_kernels_));
                  std::ranges::copy(nested->nested_kernels_, std::back_inserter(nested_kernels_));
                  return nested;
                }),
        schedule_(region, target, bodies_),
        tuner_(schedule_, region, target, timing, saved.winners),
        gpu_(gpu) {
    for (auto* tasks : {&schedule_.setup, &schedule_.tasks}) {
      for (Task& task : *tasks) task.restore(saved.binaries, saved.context.may_build());
    }
    const Kernels kernels = tuner_.kernels();
    const bool is_complete = std::ranges::all_of(
        kernels, [&](const auto& kernel) { return saved.binaries->contains(kernel->key()); });
    if (saved.exists && !is_complete) {
      saved.context.announce_rebuild(
          kRemedy,
          "those that were kept come from another Offramp, were not timed on such a GPU, "
          "or hold a scalar that has changed");
    }
    const Progress progress(fmt::format("generating {}", counted(kernels.size(), "kernel")));
    compile_all(kernels);
    for (const Task& task : schedule_.tasks) {
      std::vector<std::string> ways;
      std::ranges::transform(task.step().ways, std::back_inserter(ways), &Way::name);
      log(LogLevel::Debug, "a step does {} by one of: {}", task.label(), fmt::join(ways, ", "));
    }
  }

  void activate() override {
    std::call_once(activating_, [&] {
      if (gpu_ == nullptr) throw Unavailable(why_no_gpu());
      const auto current = gpu_->make_current();
      try {
        gpu_->launcher();
      } catch (const Error& error) {
        fail<Unavailable>("it needs a driver for CUDA 12 or later ({})", error.what());
      }
      const Progress progress("choosing kernels");
      std::vector<std::future<void>> preparing = tuner_.prepare_winners(*gpu_);
      constants_ = prepare_constants(schedule_, *gpu_);
      for (std::future<void>& thread : preparing) thread.get();
      tuner_.run(constants_, *gpu_);
    });
  }

  std::unique_ptr<Runner> create_runner() override {
    activate();
    return cuda::create_runner(schedule_, constants_, *gpu_);
  }

  std::vector<Bytes> save() const override {
    Binaries binaries;
    for (const Kernels& kernels : {tuner_.leading_kernels(), spare_kernels(), nested_kernels_}) {
      compile_all(kernels);
      for (const auto& kernel : kernels) binaries[kernel->key()] = kernel->binary();
    }
    Json header = {{"capability", target_.capability},
                   {"cuda", nvrtc_major_version()},
                   {"multiprocessors", target_.multiprocessors},
                   {"winners", tuner_.winners()},
                   {"kernels", Json::array()}};
    std::vector<Bytes> blobs(1);
    for (const auto& [key, binary] : binaries) {
      header["kernels"].push_back(key);
      blobs.push_back(binary);
    }
    blobs[0] = Bytes(dump(header));
    return blobs;
  }

 private:
  Kernels spare_kernels() const { return cuda::spare_kernels(schedule_, tuner_.leading_kernels()); }

  Target target_;
  Kernels nested_kernels_;
  BodyCompiler bodies_;
  Schedule schedule_;
  Tuner tuner_;
  Gpu* gpu_;
  std::once_flag activating_;
  Constants constants_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Settings& settings)
      : target_{settings.capability, kUsualMultiprocessors, settings.capability == 90,
                settings.tf32},
        gpu_(find_gpu(settings.device)) {
    if (gpu_ == nullptr || gpu_->properties().capability != settings.capability) return;
    const Gpu::Properties& here = gpu_->properties();
    target_.multiprocessors = here.multiprocessors;
    timing_ = settings.timing && here.times_kernels;
    // With no libraries, a product of floats is a plain loop too.
    if (!here.runs_libraries) target_.multiplies_bytes = true;
  }

  std::string_view name() const override { return kName; }
  Device device() const override { return Device::Gpu; }

  Support supports(const Node& node) const override {
    if (has_routine(node.op)) return routine_supports(node, *this);
    if (has_formula(node.op) || node.op.is_composite()) return accepted();
    return declined("it has no kernel for {}", node.op.label());
  }

  Support keeps_quantized(const Node& node) const override {
    return check_quantized(node, target_);
  }

  bool excels_at(const Node& node) const override {
    return keeps_quantized(node) && ops::find_dequantized(node.input(0));
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& /*context*/) const override {
    return std::make_unique<CudaExecutable>(*region, target_, gpu_, timing_, *this, Saved());
  }

  std::unique_ptr<Executable> load(std::shared_ptr<const Graph> region,
                                   std::span<const Bytes> blobs,
                                   const CompileContext& context) const override {
    Saved saved = read_saved(blobs, target_, context);
    saved.context = context;
    const bool timing = timing_ && saved.context.may_build();
    // If nothing is timed, the estimates must come out as they did, to name the kept kernels.
    Target target = target_;
    if (!timing) target.multiprocessors = saved.multiprocessors.value_or(target.multiprocessors);
    return std::make_unique<CudaExecutable>(*region, target, gpu_, timing, *this, saved);
  }

 private:
  Target target_;
  Gpu* gpu_;
  bool timing_ = false;
};

}  // namespace

std::shared_ptr<const Backend> backend(const Settings& settings) {
  return std::make_shared<CudaBackend>(settings);
}

std::vector<std::string> describe_installation() {
  std::vector<std::string> lines = {describe_nvrtc()};
  std::ranges::move(libraries().describe(), std::back_inserter(lines));
  return lines;
}

}  // namespace offramp::cuda
