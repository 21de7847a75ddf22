#include "backends/tensorrt/options.h"

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <limits>

#include "device/compute_mode.h"

namespace offramp::tensorrt {
namespace {

constexpr ByteCount kKiB = 1024;
constexpr ByteCount kMiB = kKiB * kKiB;
constexpr auto kMaxBytes = static_cast<ByteCount>(std::numeric_limits<std::int64_t>::max());
constexpr std::int64_t kMaxCount = std::numeric_limits<std::int32_t>::max();

// In the order of TensorRT's enums.
using Choices = std::array<std::string_view, 3>;
constexpr Choices kHardware = {"none", "ampere_plus", "same_compute_capability"};
constexpr Choices kCapabilities = {"standard", "safety", "dla_standalone"};

enum class On { Any, NotRtx };

/// An option that is set, and what it writes in the builder's configuration.
struct Wish {
  std::string option;
  std::string value;  // Empty for a switch.
  On availability;
  std::vector<std::pair<std::string, std::int64_t>> writes;

  std::string text() const { return value.empty() ? option : option + "=" + value; }
};

class Wishes : public std::vector<Wish> {
 public:
  void add_switch(const char* option, bool is_set, On availability, const char* flag) {
    if (is_set) push_back({option, "", availability, {{flag, 1}}});
  }

  template <class Number>
  void add_number(const char* option, std::optional<Number> value, On availability,
                  const char* name) {
    if (!value) return;
    push_back({option, std::to_string(*value), availability, {{name, *value}}});
  }

  /// The first choice is what every TensorRT does by itself.
  void add_choice(const char* option, const std::string& value, const Choices& choices,
                  const char* name) {
    if (value.empty() || value == choices[0]) return;
    const std::int64_t index = std::ranges::find(choices, value) - choices.begin();
    push_back({option, value, On::NotRtx, {{name, index}}});
  }
};

Wishes wishes_in(const Options& options) {
  using enum On;
  Wishes wishes;
  wishes.add_number("workspace_limit", options.workspace_limit, Any, "MemoryPoolType.WORKSPACE");
  wishes.add_number("optimization_level", options.optimization_level, Any,
                    "builder_optimization_level");
  wishes.add_number("timing_iterations", options.timing_iterations, Any, "avg_timing_iterations");
  wishes.add_number("auxiliary_streams", options.auxiliary_streams, Any, "max_aux_streams");
  wishes.add_switch("sparsity", options.sparsity, Any, "BuilderFlag.SPARSE_WEIGHTS");
  wishes.add_switch("debuggable", options.debuggable, Any, "BuilderFlag.DEBUG");
  wishes.add_switch("weight_streaming", options.weight_streaming.has_value(), Any,
                    "BuilderFlag.WEIGHT_STREAMING");
  wishes.add_switch("version_compatible", options.version_compatible, NotRtx,
                    "BuilderFlag.VERSION_COMPATIBLE");
  wishes.add_choice("hardware_compatibility", options.hardware_compatibility, kHardware,
                    "hardware_compatibility_level");
  wishes.add_choice("engine_capability", options.engine_capability, kCapabilities,
                    "engine_capability");
  // A DLA's own runtime cannot reformat what goes in and out.
  if (options.engine_capability == "dla_standalone") {
    wishes.back().writes.emplace_back("BuilderFlag.DIRECT_IO", 1);
  }
  if (options.dla_core) {
    wishes.add_number("dla_core", options.dla_core, NotRtx, "DLA_core");
    auto& writes = wishes.back().writes;
    writes.emplace_back("default_device_type", 1);
    // TensorRT's own defaults for the pools vary with its version.
    if (!options.dla_sram) writes.emplace_back("MemoryPoolType.DLA_MANAGED_SRAM", kMiB);
    if (!options.dla_local_dram) writes.emplace_back("MemoryPoolType.DLA_LOCAL_DRAM", 1024 * kMiB);
    if (!options.dla_global_dram) writes.emplace_back("MemoryPoolType.DLA_GLOBAL_DRAM", 512 * kMiB);
  }
  wishes.add_switch("dla_gpu_fallback", options.dla_gpu_fallback, NotRtx,
                    "BuilderFlag.GPU_FALLBACK");
  wishes.add_number("dla_sram", options.dla_sram, NotRtx, "MemoryPoolType.DLA_MANAGED_SRAM");
  wishes.add_number("dla_local_dram", options.dla_local_dram, NotRtx,
                    "MemoryPoolType.DLA_LOCAL_DRAM");
  wishes.add_number("dla_global_dram", options.dla_global_dram, NotRtx,
                    "MemoryPoolType.DLA_GLOBAL_DRAM");
  if (!options.plugins.empty()) wishes.push_back({"plugins", "", NotRtx, {}});
  return wishes;
}

template <class Number>
void expect_within(std::string_view option, std::optional<Number> value,
                   std::type_identity_t<Number> least, std::type_identity_t<Number> most) {
  if (value && (*value < least || *value > most)) {
    fail<OptionError>("{} is {}, but must lie in {}..{}", option, *value, least, most);
  }
}

void expect_among(std::string_view option, const std::string& value, const Choices& choices) {
  if (!value.empty() && std::ranges::count(choices, value) == 0) {
    fail<OptionError>("{} is {}, but must be one of {}", option, in_quotes(value),
                      fmt::join(choices, ", "));
  }
}

void validate_dla(const Options& options) {
  expect_within("dla_core", options.dla_core, 0, kMaxCount);
  const auto needs_core = [&](bool is_set, std::string_view option) {
    if (is_set && !options.dla_core) fail<OptionError>("{} needs dla_core", option);
  };
  for (const auto& [option, bytes] : {std::pair("dla_sram", options.dla_sram),
                                      {"dla_local_dram", options.dla_local_dram},
                                      {"dla_global_dram", options.dla_global_dram}}) {
    if (bytes && (!std::has_single_bit(*bytes) || *bytes < 4 * kKiB || *bytes > kMaxBytes)) {
      fail<OptionError>("{} is {}, but must be a power of two of at least 4KiB", option, *bytes);
    }
    needs_core(bytes.has_value(), option);
  }
  const bool stands_alone = options.engine_capability == "dla_standalone";
  needs_core(options.dla_gpu_fallback, "dla_gpu_fallback");
  needs_core(stands_alone, "engine_capability=dla_standalone");
  if (!options.dla_core) return;
  if (options.precision != "fp16" && options.precision != "int8") {
    fail<OptionError>("dla_core needs the precision fp16 or int8, not {}", options.precision);
  }
  if (options.engine_capability == "safety") {
    fail<OptionError>("engine_capability=safety is for the GPU, so it cannot have a dla_core");
  }
  if (stands_alone && options.dla_gpu_fallback) {
    fail<OptionError>("engine_capability=dla_standalone has no GPU for dla_gpu_fallback");
  }
}

[[noreturn]] void fail_unused(const Options& options, std::string_view why) {
  const std::vector<std::string> names = builder_settings_in(options);
  fail<OptionError>("{} {} TensorRT, but {}", fmt::join(names, ", "),
                    names.size() == 1 ? "needs" : "need", why);
}

Portability portability_of(const Options& options, bool is_rtx) {
  using enum Portability;
  if (options.hardware_compatibility == "ampere_plus") return AmpereAndLater;
  // The others choose kernels that may need all of a GPU's multiprocessors.
  const bool is_asked = options.hardware_compatibility == "same_compute_capability";
  return is_rtx || is_asked ? SameCapability : SameModel;
}

void expect_rtx_has(const Options& options, const std::string& library) {
  for (const Wish& wish : wishes_in(options)) {
    if (wish.availability == On::Any) continue;
    const bool needs_dla = wish.text().find("dla_") != std::string::npos;
    const std::string problem = fmt::format(
        "{} has no {}, which needs {}", library, wish.text(),
        needs_dla ? "a DLA, and only NVIDIA's aarch64 systems have one" : "TensorRT 10 or 11");
    // What a saved program asked for must not keep it from running on another machine.
    const bool is_never_saved = wish.option == "version_compatible" || wish.option == "plugins";
    if (is_never_saved) throw OptionError(problem);
    throw Unavailable(problem);
  }
}

}  // namespace

std::vector<std::string> builder_settings_in(const Options& options) {
  std::vector<std::string> names;
  std::ranges::transform(wishes_in(options), std::back_inserter(names), &Wish::option);
  return names;
}

void validate_builder_settings(const Options& options) {
  expect_within("workspace_limit", options.workspace_limit, 1, kMaxBytes);
  expect_within("optimization_level", options.optimization_level, 0, 5);
  expect_within("timing_iterations", options.timing_iterations, 1, kMaxCount);
  expect_within("auxiliary_streams", options.auxiliary_streams, 0, kMaxCount);
  expect_within("weight_streaming", options.weight_streaming, 0, kMaxBytes);
  expect_among("hardware_compatibility", options.hardware_compatibility, kHardware);
  expect_among("engine_capability", options.engine_capability, kCapabilities);
  validate_dla(options);
  for (const std::string& path : options.plugins) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) {
      fail<OptionError>("plugins: there is no file {}", in_quotes(path));
    }
  }
  const bool is_left_out =
      !options.backends.empty() && std::ranges::count(options.backends, kName) == 0;
  if (is_left_out && !builder_settings_in(options).empty()) {
    fail_unused(options, "it is not among the back ends");
  }
}

Settings find_settings(const Options& options, int capability, bool needs_driver) {
  const auto driver = needs_driver ? find_driver(options.tensorrt_driver) : nullptr;
  const Gpu* gpu = find_gpu(static_cast<int>(options.device));
  if (gpu == nullptr || gpu->properties().capability != capability) {
    if (!driver) expect_rtx_has(options, "TensorRT for RTX, which a target needs,");
    if (driver && !driver->info().is_rtx) {
      fail<Unavailable>("{} builds only for the GPU that is here; TensorRT for RTX needs none",
                        library_name(driver->info()));
    }
  }
  Settings settings = settings_with(options, driver, capability);
  if (driver) settings.store = open_store(options);
  settings.builds_in_process = driver && admits_one_process(settings.device);
  return settings;
}

Settings settings_with(const Options& options, std::shared_ptr<Driver> driver, int capability) {
  const bool is_rtx = driver && driver->info().is_rtx;
  if (is_rtx) expect_rtx_has(options, library_name(driver->info()));
  Settings settings = {
      .driver = std::move(driver),
      .capability = capability,
      .build_limit = std::chrono::seconds(options.build_timeout),
      .device = static_cast<int>(options.device),
      .runtime = {options.dla_core, options.weight_streaming, options.version_compatible},
      .portability = portability_of(options, is_rtx),
      .is_capturable = !options.debuggable && !options.weight_streaming && !options.dla_core};
  settings.is_refittable = options.refittable;
  for (const Wish& wish : wishes_in(options)) {
    for (const auto& [name, value] : wish.writes) {
      settings.builder.push_back({wish.text(), name, value});
    }
    if (wish.option == "engine_capability") settings.only_for_export = wish.text();
  }
  // The others choose their kernels by timing them, except at this level.
  if (options.reproducible && !is_rtx && settings.driver) {
    if (options.optimization_level.value_or(0) != 0) {
      fail<OptionError>("reproducible needs optimization_level=0 on {}, which else times kernels",
                        library_name(settings.driver->info()));
    }
    settings.builder.push_back({"reproducible", "builder_optimization_level", 0});
  }
  settings.allows_tf32 = options.precision == "tf32";
  // On RTX only a variable decides, for the whole process, so allowing it would reach others.
  if (settings.allows_tf32 && !is_rtx) {
    settings.builder.push_back({"precision=tf32", "BuilderFlag.TF32", 1});
  }
  // The loader would search its own folders for a bare name.
  for (const std::string& path : options.plugins) {
    settings.plugins.push_back(std::filesystem::absolute(path));
  }
  return settings;
}

void expect_available(const Options& options, std::span<const Report::Unavailable> missing) {
  const auto found = std::ranges::find(missing, kName, &Report::Unavailable::backend);
  if (found != missing.end() && !builder_settings_in(options).empty()) {
    fail_unused(options, "it is unavailable: " + found->reason);
  }
}

void expect_used(const Options& options, const Report& report) {
  expect_available(options, report.unavailable);
  if (builder_settings_in(options).empty()) return;
  if (std::ranges::count(report.regions, kName, &Report::Region::backend) == 0) {
    fail_unused(options, "no node goes there\n  hint: explain, with no such setting, says why");
  }
}

}  // namespace offramp::tensorrt
