#include "backends/cuda/cuda.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "backends/compile_context.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/lower/quantized.h"
#include "backends/cuda/lower/routing.h"
#include "backends/cuda/routines/routines.h"
#include "backends/cuda/run/nvrtc.h"
#include "backends/cuda/run/runner.h"
#include "backends/cuda/run/schedule_file.h"
#include "backends/cuda/run/schedule_text.h"
#include "backends/cuda/schedule/scheduler.h"
#include "ir/kinds.h"
#include "ops/factorization.h"
#include "ops/linear.h"
#include "ops/overwrite.h"
#include "ops/quantized_layers.h"
#include "ops/signal.h"
#include "support/log.h"
#include "support/progress.h"

namespace offramp::cuda {
namespace {

constexpr int kUsualMultiprocessors = 128;
constexpr std::size_t kWidestAccess = 16;
constexpr int kFirstCudaForConditionalNodes = 12040;
constexpr std::string_view kRemedy = "compiling kernels again";

/// The inputs that a library may get, in a body too.
std::set<std::size_t> inputs_of_libraries(const Schedule& schedule) {
  const auto may_call = [](const Variant& variant) {
    const auto* routine =
        variant.commands.empty() ? nullptr : std::get_if<RoutineCall>(variant.commands.data());
    return variant.library_call() != nullptr || (routine != nullptr && !routine->bodies.empty());
  };
  std::set<std::size_t> inputs;
  for (const Step& step : schedule.steps) {
    if (std::ranges::none_of(schedule.tasks[step.task].variants, may_call)) continue;
    for (const Place& place : step.operands) {
      if (place.memory == Memory::Input) inputs.insert(place.index);
    }
  }
  return inputs;
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(SavedSchedule compiled, std::vector<Trial> trials, Gpu* gpu)
      : compiled_(std::move(compiled)),
        trials_(std::move(trials)),
        gpu_(gpu),
        library_inputs_(inputs_of_libraries(*compiled_.schedule)) {}

  void activate() override {
    std::call_once(activating_, [&] {
      if (gpu_ == nullptr) throw Unavailable(why_no_gpu());
      const auto current = gpu_->make_current();
      try {
        gpu_->launcher();
      } catch (const Error& error) {
        fail<Unavailable>("it needs a driver for CUDA 12 or later ({})", error.what());
      }
      // It holds on to the constants until the next has them.
      std::optional<LoadedSchedule> untuned;
      if (!trials_.empty()) {
        const Progress progress("choosing kernels");
        tune(std::exchange(trials_, {}), untuned.emplace(*compiled_.schedule, *gpu_),
             compiled_.target);
      }
      auto preparing = prepare_in_background(*compiled_.schedule, *gpu_);
      loaded_.emplace(*compiled_.schedule, *gpu_);
      loaded_->adopt(preparing.get());
      // Not in the background, where freeing the setup's memory could spoil its captures.
      loaded_->repertoire().load_kernels(*gpu_);
      log(LogLevel::Debug, "the schedule is:\n{}", *compiled_.schedule);
    });
  }

  std::unique_ptr<Runner> create_runner() override {
    activate();
    return cuda::create_runner(loaded_.value());
  }

  bool keeps_graphs() const override { return !compiled_.schedule->waits(); }

  std::size_t input_alignment(std::size_t input) const override {
    return library_inputs_.contains(input) ? Gpu::kAlignment : kWidestAccess;
  }

  std::vector<Bytes> save() const override { return write_schedule(compiled_); }

 private:
  SavedSchedule compiled_;
  std::vector<Trial> trials_;
  Gpu* gpu_;
  std::set<std::size_t> library_inputs_;
  std::once_flag activating_;
  std::optional<LoadedSchedule> loaded_;
};

bool is_compiled(const Schedule& schedule) {
  return std::ranges::all_of(schedule.kernels(), &Kernel::is_compiled);
}

int generation_for(int capability) {
  const char* named = std::getenv("OFFRAMP_CUDA_GENERATION");
  if (named == nullptr) return capability;
  for (const Arch& arch : kArchs) {
    const bool fits =
        arch.capability <= capability && (arch.suffix.empty() || arch.capability == capability);
    if (fits && named == fmt::format("sm{}", arch.capability)) return arch.capability;
  }
  fail("OFFRAMP_CUDA_GENERATION is {}, which is no generation that sm{} runs, such as sm75",
       in_quotes(named), capability);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Settings& settings)
      : target_{.capability = settings.capability,
                .multiprocessors = kUsualMultiprocessors,
                .allows_tf32 = settings.tf32,
                .generation = generation_for(settings.capability)},
        gpu_(find_gpu(settings.device)) {
    target_.multiplies_bytes = target_.arch().has_wgmma;
    if (gpu_ == nullptr || gpu_->properties().capability != settings.capability) return;
    const Gpu::Properties& here = gpu_->properties();
    target_.multiprocessors = here.multiprocessors;
    target_.has_conditional_nodes = here.cuda_version >= kFirstCudaForConditionalNodes;
    timing_ = settings.timing && here.times_kernels;
    // With no libraries, a product of floats is a plain loop too.
    if (!here.runs_libraries) target_.multiplies_bytes = true;
  }

  std::string_view name() const override { return kName; }
  Device device() const override { return Device::Gpu; }

  Support supports(const Node& node) const override {
    if (has_routine(node.op)) return routine_supports(node, *this);
    if (has_formula(node.op) || node.op.is_composite() || node.op.as<ops::Overwrite>()) {
      return accepted();
    }
    return declined("it has no kernel for {}", node.op.label());
  }

  bool waits(const Node& node) const override { return routine_waits(node, target_); }

  Support keeps_quantized(const Node& node) const override {
    return check_quantized(node, target_);
  }

  bool excels_at(const Node& node) const override {
    return has_routed_kernel(node) || is_one_of<ops::Determinant, ops::Dft, ops::Factorize>(node) ||
           (keeps_quantized(node) && ops::find_dequantized(node.input(0)));
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& context) const override {
    const Weights weights(*region);
    return finish(draft(*region, weights, context), weights, nvrtc_major_version());
  }

  std::unique_ptr<Executable> load(std::shared_ptr<const Graph> region,
                                   std::span<const Bytes> blobs,
                                   const CompileContext& context) const override {
    const Weights weights(*region);
    SavedSchedule saved;
    try {
      const int driver = gpu_ != nullptr ? gpu_->properties().cuda_version / 1000 : 0;
      saved = read_schedule(blobs, weights, target_.capability, driver);
    } catch (const Error& error) {
      context.announce_rebuild(kRemedy, error.what());
      return compile(region, context);
    }
    if (saved.fingerprint == weights.fingerprint(*saved.schedule) && is_compiled(*saved.schedule)) {
      return std::make_unique<CudaExecutable>(std::move(saved), std::vector<Trial>(), gpu_);
    }
    Draft changed = draft(*region, weights, context, saved.schedule.get());
    if (!changed.trials.empty() || !is_compiled(*changed.schedule)) {
      context.announce_rebuild(
          kRemedy,
          "those that were kept come from another Offramp, or hold a scalar that has changed");
      saved.cuda = std::max(saved.cuda, nvrtc_major_version());
    }
    return finish(std::move(changed), weights, saved.cuda);
  }

 private:
  Draft draft(const Graph& region, const Weights& weights, const CompileContext& context,
              const Schedule* earlier = nullptr) const {
    const Progress progress("generating kernels");
    return draft_schedule(region,
                          {target_, context.profiles, weights, timing_ ? gpu_ : nullptr, earlier});
  }

  std::unique_ptr<Executable> finish(Draft draft, const Weights& weights, int cuda) const {
    compile_all(draft.schedule->kernels());
    SavedSchedule compiled = {draft.schedule, target_, cuda, weights.fingerprint(*draft.schedule)};
    return std::make_unique<CudaExecutable>(std::move(compiled), std::move(draft.trials), gpu_);
  }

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
