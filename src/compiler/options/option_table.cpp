#include <algorithm>
#include <array>

#include "compiler/options/options.h"
#include "support/error.h"

namespace offramp {
namespace {

using Scope = OptionSpec::Scope;

constexpr auto kSpecs = std::to_array<OptionSpec>({
    {"backends", "--backends", "NAME,...", &Options::backends, Scope::Program,
     "Who may take nodes, by priority: tensorrt, cuda, onednn, reference. The default is all that "
     "work here. Where tensorrt and cuda are next to each other, they are timed and the faster "
     "wins. reference is always last, and may stand alone."},
    {"target", "--target", "smNN", &Options::target, Scope::Program,
     "Place and build for a GPU that need not be here, such as sm89. The report describes that "
     "GPU; the program still runs here, on what is available."},
    {"shapes", "--shape", "NAME=MIN:OPT:MAX", &Options::shapes, Scope::Program,
     "The range of a dynamic input, such as x=1x3:8x3:32x3, or its one shape. A call outside it is "
     "refused. Without a range, any shape runs. Repeating the flag for an input gives profiles."},
    {"profiles", "", "", &Options::profiles, Scope::Program,
     "Several sets of such ranges, each with an engine of its own. A call uses the first that it "
     "fits."},
    {"grow_profiles", "--grow-profiles", "", &Options::grow_profiles, Scope::Program,
     "Let a call outside the given ranges build for one more, and not be refused."},
    {"require_full", "--require-full", "", &Options::require_full, Scope::Program,
     "Fail, naming every node and its reason, unless the first back end takes everything. No "
     "contest is held."},
    {"reproducible", "--reproducible", "", &Options::reproducible, Scope::Program,
     "Time nothing while compiling: back ends go by priority and kernels by estimate, so that "
     "every build makes the same choices."},
    {"min_block_size", "--min-block-size", "N", &Options::min_block_size, Scope::Program,
     "The fewest nodes that are worth a TensorRT engine. A smaller region, or one that only "
     "handles shapes, goes to the next back end unless require_full is set."},
    {"fallback_ops", "--fallback-ops", "OP,...", &Options::fallback_ops, Scope::Program,
     "Keep these operators off the first back end, so that they go to the next. The model's names "
     "and Offramp's both work."},
    {"fallback_nodes", "--fallback-nodes", "NAME,...", &Options::fallback_nodes, Scope::Program,
     "Keep the model's nodes of these names off the first back end."},
    {"fallback_modules", "--fallback-modules", "PATH,...", &Options::fallback_modules,
     Scope::Program, "Keep these modules, such as encoder.layer.0, off the first back end."},
    {"precision", "--precision", "P", &Options::precision, Scope::Program,
     "fp32, the default, keeps the model's own types. fp16 and bf16 compute its float32 in that "
     "type, wherever that is safe, and tf32 only its products. int8 and fp8 quantize products and "
     "convolutions, and int8_weights, fp8_weights, int4 and fp4 only the weights of products, with "
     "the rest in 16 bits. Inputs and outputs keep their types."},
    {"fp32_ops", "--fp32-ops", "OP,...", &Options::fp32_ops, Scope::Program,
     "Keep these operators out of a lower precision. The model's names and Offramp's both work."},
    {"fp32_nodes", "--fp32-nodes", "NAME,...", &Options::fp32_nodes, Scope::Program,
     "Keep the model's nodes of these names out of a lower precision."},
    {"fp32_modules", "--fp32-modules", "PATH,...", &Options::fp32_modules, Scope::Program,
     "Keep these modules out of a lower precision."},
    {"float_ops", "--float-ops", "OP,...", &Options::float_ops, Scope::Program,
     "Do not quantize these operators. They still go to fp16."},
    {"float_nodes", "--float-nodes", "NAME,...", &Options::float_nodes, Scope::Program,
     "Do not quantize the model's nodes of these names."},
    {"float_modules", "--float-modules", "PATH,...", &Options::float_modules, Scope::Program,
     "Do not quantize these modules."},
    {"samples", "--samples", "PATH", &Options::samples, Scope::Build,
     "Typical inputs: an .npz file or a folder of them, or in Python also a dict or an iterable of "
     "dicts. int8 and fp8 are calibrated on them, and what would overflow on them stays in fp32."},
    {"calibration", "--calibration", "FILE", &Options::calibration, Scope::Build,
     "For int8 and fp8, a table from offramp calibrate, or a calibration cache of TensorRT's."},
    {"calibration_method", "--calibration-method", "M", &Options::calibration_method, Scope::Build,
     "How the samples give a range: minmax, the default, percentile or entropy. percentile=99.9 "
     "gives the share to keep."},
    {"max_error", "--max-error", "E", &Options::max_error, Scope::Build,
     "Raise the precision of more nodes, until no output's relative error on the samples exceeds "
     "this. The default is the precision's tolerance, and 0 sets no bound."},
    {"truncate_double", "--truncate-double", "", &Options::truncate_double, Scope::Program,
     "Compute float64 in float32, so that TensorRT can take it. Inputs and outputs keep their "
     "types."},
    {"truncate_long", "--truncate-long", "", &Options::truncate_long, Scope::Program,
     "Compute int64 in int32, where values beyond 32 bits wrap. A node with a constant that does "
     "not fit stays in int64, and inputs and outputs keep their types."},
    {"refittable", "--refittable", "", &Options::refittable, Scope::Program,
     "Let refit give the program other weights."},
    {"checked", "--checked", "", &Options::checked, Scope::Program,
     "Make each call on the GPU wait, so that it raises a fault in its data itself."},
    {"seed", "--seed", "N", &Options::seed, Scope::Program,
     "For a model that draws random numbers: each context, and each reset, starts the same "
     "sequence of draws. Without it each starts its own."},
    {"workspace_limit", "--workspace-limit", "SIZE", &Options::workspace_limit, Scope::Program,
     "The most GPU memory that one of TensorRT's layers may use as scratch, such as 2GiB."},
    {"optimization_level", "--optimization-level", "N", &Options::optimization_level,
     Scope::Program, "How hard TensorRT searches, from 0 to 5. Its default is 3."},
    {"timing_iterations", "--timing-iterations", "N", &Options::timing_iterations, Scope::Program,
     "How many runs TensorRT averages when it times a kernel."},
    {"auxiliary_streams", "--auxiliary-streams", "N", &Options::auxiliary_streams, Scope::Program,
     "The most streams that an engine may use besides the call's own."},
    {"sparsity", "--sparsity", "", &Options::sparsity, Scope::Program,
     "Let TensorRT use sparse kernels for weights that have two zeros in every four."},
    {"weight_streaming", "--weight-streaming", "SIZE", &Options::weight_streaming, Scope::Program,
     "Keep only this much of each engine's weights on the GPU, and stream the rest from the host."},
    {"debuggable", "--debuggable", "", &Options::debuggable, Scope::Program,
     "Build engines that wait for the GPU after each layer."},
    {"version_compatible", "--version-compatible", "", &Options::version_compatible, Scope::Machine,
     "Build engines that later TensorRTs run. They hold host code, so loading must give it too."},
    {"hardware_compatibility", "--hardware-compatibility", "LEVEL",
     &Options::hardware_compatibility, Scope::Program,
     "Which other GPUs run the engines: none, ampere_plus or same_compute_capability."},
    {"engine_capability", "--engine-capability", "KIND", &Options::engine_capability,
     Scope::Program, "standard, or for a plan that is to be exported, safety or dla_standalone."},
    {"dla_core", "--dla-core", "N", &Options::dla_core, Scope::Program,
     "Build for this core of the deep learning accelerator. It needs the precision fp16 or int8."},
    {"dla_gpu_fallback", "--dla-gpu-fallback", "", &Options::dla_gpu_fallback, Scope::Program,
     "Let the GPU take the layers that the DLA cannot."},
    {"dla_sram", "--dla-sram", "SIZE", &Options::dla_sram, Scope::Program,
     "The DLA's memory within a layer: a power of two of at least 4KiB. The default is 1MiB."},
    {"dla_local_dram", "--dla-local-dram", "SIZE", &Options::dla_local_dram, Scope::Program,
     "Likewise for tensors between layers. The default is 1GiB."},
    {"dla_global_dram", "--dla-global-dram", "SIZE", &Options::dla_global_dram, Scope::Program,
     "Likewise for weights. The default is 512MiB."},
    {"plugins", "--plugins", "PATH,...", &Options::plugins, Scope::Machine,
     "Libraries of TensorRT plugins, to load before any engine is built or loaded."},
    {"device", "--device", "N", &Options::device, Scope::Machine,
     "Which of the visible GPUs to use."},
    {"threads", "--threads", "N", &Options::threads, Scope::Machine,
     "CPU threads for a call. 0 means the cores that this process may use."},
    {"tensorrt_driver", "--tensorrt-driver", "KIND", &Options::tensorrt_driver, Scope::Machine,
     "How to reach TensorRT: cpp or python. The default is the first of these that works."},
    {"build_timeout", "--build-timeout", "SECONDS", &Options::build_timeout, Scope::Machine,
     "How long TensorRT may take over one engine before that counts as a failed build."},
    {"cache_dir", "--cache-dir", "PATH", &Options::cache_dir, Scope::Machine,
     "Where compiled programs are kept. The default is OFFRAMP_CACHE_DIR, or else offramp in the "
     "user's cache folder."},
    {"cache_limit", "--cache-limit", "SIZE", &Options::cache_limit, Scope::Machine,
     "How large the cache may grow, such as 500MiB. The default is 20GiB."},
    {"no_cache", "--no-cache", "", &Options::no_cache, Scope::Machine,
     "Neither read nor write the cache."},
    {"no_rebuild", "--no-rebuild", "", &Options::no_rebuild, Scope::Machine,
     "When loading, and in calls after that, fail rather than build again or fall back."},
    {"dump_dir", "--dump-dir", "PATH", &Options::dump_dir, Scope::Machine,
     "A folder in which to write the graph as it is placed, and TensorRT's layers."},
    {"dump_after", "--dump-after", "STAGE,...", &Options::dump_after, Scope::Build,
     "Also write the graph after these stages: import, a pass's name, precision, or all."},
});

}  // namespace

std::span<const OptionSpec> option_specs() { return kSpecs; }

const OptionSpec& find_option(std::string_view name) {
  const auto* spec = std::ranges::find(kSpecs, name, &OptionSpec::name);
  if (spec != kSpecs.end()) return *spec;
  std::vector<std::string_view> names;
  std::ranges::transform(kSpecs, std::back_inserter(names), &OptionSpec::name);
  fail<OptionError>("there is no option {}; the options are {}", in_quotes(name),
                    fmt::join(names, ", "));
}

}  // namespace offramp
