#include "cli/trtexec_flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "compiler/options/options.h"
#include "support/error.h"

namespace offramp::cli {
namespace {

using Flags = TrtexecFlags;
using Action = std::function<void(Flags&, const std::string& value)>;

enum class Phase { Build, Any };

struct Flag {
  std::string_view name;
  std::string_view placeholder;  // Empty for a switch.
  Phase phase;
  std::string_view help;
  Action action = nullptr;  // None where it is enough to know that the flag was given.
};

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  bool is_quoted = false;
  for (const char letter : text) {
    if (letter == '\'') {
      is_quoted = !is_quoted;
    } else if (letter == separator && !is_quoted) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

/// Reads `a:1,'b:0':2`. The shell takes away quotes that are not escaped, so the last colon counts.
std::map<std::string, std::string> named_values(std::string_view text) {
  std::map<std::string, std::string> values;
  for (const std::string& entry : split(text, ',')) {
    const std::size_t colon = entry.rfind(':');
    require(colon != std::string::npos, "{} must look like NAME:VALUE", in_quotes(entry));
    values[entry.substr(0, colon)] = entry.substr(colon + 1);
  }
  return values;
}

template <class Number>
Number parse_amount(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  require(error == std::errc() && end == text.end() && std::isfinite(value) && !std::signbit(value),
          "{} is not a {}number of 0 or more", in_quotes(text),
          std::integral<Number> ? "whole " : "");
  return value;
}

Action text(std::string Flags::* member) {
  return [member](Flags& flags, const std::string& value) { flags.*member = value; };
}

Action shapes(NamedShapes Flags::* member) {
  return [member](Flags& flags, const std::string& value) {
    for (const auto& [name, shape] : named_values(value)) {
      Dims& dims = (flags.*member)[name] = {};
      if (shape.empty() || shape == "scalar") continue;
      std::ranges::transform(split(shape, 'x'), std::back_inserter(dims),
                             parse_amount<std::int64_t>);
    }
  };
}

template <class Number>
Action schedule(Number Schedule::* member) {
  return [member](Flags& flags, const std::string& value) {
    flags.schedule.*member = parse_amount<Number>(value);
  };
}

Action option(std::string_view name) {
  return [name](Flags& flags, const std::string& value) {
    set_option(flags.options, find_option(name), value);
  };
}

/// Each of `choices` is a value of trtexec's, and what to do for it, if anything.
Action one_of(std::map<std::string, Action> choices) {
  return [choices = std::move(choices)](Flags& flags, const std::string& value) {
    std::vector<std::string> names;
    for (const auto& choice : choices) names.push_back(choice.first);
    require(choices.contains(value), "Offramp has no {}, only {}", in_quotes(value),
            fmt::join(names, ", "));
    if (const Action& action = choices.at(value)) action(flags, value);
  };
}

Action set_to(std::string_view name, const char* value) {
  return [=](Flags& flags, const std::string& /*given*/) { option(name)(flags, value); };
}

/// trtexec counts in MiB, unless there is a unit.
Action pool(std::string_view name) {
  return [name](Flags& flags, const std::string& size) {
    const bool has_unit =
        size.empty() || std::isalpha(static_cast<unsigned char>(size.back())) != 0;
    option(name)(flags, has_unit ? size : size + "MiB");
  };
}

void set_pools(Flags& flags, const std::string& value) {
  const std::map<std::string, std::string_view> pools = {{"workspace", "workspace_limit"},
                                                         {"dlaSRAM", "dla_sram"},
                                                         {"dlaLocalDRAM", "dla_local_dram"},
                                                         {"dlaGlobalDRAM", "dla_global_dram"}};
  for (const auto& [name, size] : named_values(value)) {
    require(pools.contains(name), "Offramp has no pool {}", in_quotes(name));
    pool(pools.at(name))(flags, size);
  }
}

void set_input_files(Flags& flags, const std::string& value) {
  flags.input_files.merge(named_values(value));
}

void set_timing_cache(Flags& flags, const std::string& file) {
  flags.options.cache_dir = file + ".offramp";
}

const std::vector<Flag>& table() {
  using enum Phase;
  static const std::vector<Flag> flags = {
      {"--onnx", "FILE", Any, "The model to compile", text(&Flags::onnx)},
      {"--loadEngine", "FILE", Any, "A saved program or a TensorRT plan",
       text(&Flags::load_engine)},
      {"--saveEngine", "FILE", Any, "Where to save the program", text(&Flags::save_engine)},
      {"--minShapes", "NAME:1x3,...", Build, "The smallest shapes", shapes(&Flags::min_shapes)},
      {"--optShapes", "NAME:8x3,...", Build, "The shapes to tune for", shapes(&Flags::opt_shapes)},
      {"--maxShapes", "NAME:32x3,...", Build, "The largest shapes", shapes(&Flags::max_shapes)},
      {"--shapes", "NAME:8x3,...", Any, "The shapes to time", shapes(&Flags::shapes)},

      {"--noTF32", "", Build, "Compute float32 in full"},
      {"--fp16", "", Build, "Compute in float16 where that is safe"},
      {"--bf16", "", Build, "The same in bfloat16"},
      {"--int8", "", Build, "Quantize, by the ranges of --calib or --samples"},
      {"--fp8", "", Build, "The same in float8"},
      {"--best", "", Build, "--fp16 and --int8"},
      {"--stronglyTyped", "", Build, "Keep the model's own types, as is the default"},
      {"--calib", "FILE", Build, "A calibration cache", option("calibration")},

      {"--memPoolSize", "POOL:SIZE,...", Build, "Such as workspace:1024M", set_pools},
      {"--workspace", "MiB", Build, "The pool workspace alone", pool("workspace_limit")},
      {"--builderOptimizationLevel", "N", Build, "How hard TensorRT searches, from 0 to 5",
       option("optimization_level")},
      {"--avgTiming", "N", Build, "The runs that TensorRT averages", option("timing_iterations")},
      {"--maxAuxStreams", "N", Build, "An engine's extra streams", option("auxiliary_streams")},
      {"--sparsity", "MODE", Build, "enable or disable",
       one_of({{"enable", set_to("sparsity", "true")}, {"disable", nullptr}})},
      {"--timingCacheFile", "FILE", Any, "Keep the cache in the folder FILE.offramp",
       set_timing_cache},
      {"--refit", "", Build, "Allow other weights later", option("refittable")},
      {"--versionCompatible", "", Any, "Engines for later TensorRTs", option("version_compatible")},
      {"--hardwareCompatibilityLevel", "LEVEL", Build, "none, ampere+ or sameComputeCapability",
       one_of({{"none", nullptr},
               {"ampere+", set_to("hardware_compatibility", "ampere_plus")},
               {"sameComputeCapability",
                set_to("hardware_compatibility", "same_compute_capability")}})},
      {"--useDLACore", "N", Build, "Build for that DLA core", option("dla_core")},
      {"--allowGPUFallback", "", Build, "Let the GPU take what the DLA cannot"},
      {"--staticPlugins", "FILE", Any, "A library of plugins", option("plugins")},
      {"--device", "N", Any, "The GPU to use", option("device")},

      {"--skipInference", "", Any, "Build, and time nothing"},
      {"--loadInputs", "NAME:FILE,...", Any, "Raw values for inputs", set_input_files},
      {"--warmUp", "MS", Any, "Run this long before timing (default: 200)",
       schedule(&Schedule::warm_up_milliseconds)},
      {"--duration", "SECONDS", Any, "Time at least this long (default: 3)",
       schedule(&Schedule::seconds)},
      {"--iterations", "N", Any, "Time at least this many calls (default: 10)",
       schedule(&Schedule::calls)},
      {"--dumpProfile", "", Any, "Also time each layer"},
      {"--verbose", "", Any, "Show every detail"},

      {"--useCudaGraph", "", Any, "Always so"},
      {"--noDataTransfers", "", Any, "Always so"},
      {"--separateProfileRun", "", Any, "Always so"},
      {"--explicitBatch", "", Any, "Always so"},

      {"--target", "smNN", Build, "Offramp's own: build for a GPU that need not be here",
       option("target")},
      {"--backends", "NAME,...", Build, "Offramp's own: who may take nodes", option("backends")},
      {"--samples", "PATH", Build, "Offramp's own: typical inputs", option("samples")},
      {"--maxError", "E", Build, "Offramp's own: the bound on the error", option("max_error")},
      {"--savePlan", "FILE", Any, "Offramp's own: where to save a bare TensorRT plan",
       text(&Flags::save_plan)},
      {"--help", "", Any, "Print this"},
  };
  return flags;
}

const Flag* find_flag(std::string_view name) {
  static const std::map<std::string_view, std::string_view> aliases = {
      {"--buildOnly", "--skipInference"},
      {"--plugins", "--staticPlugins"},
      {"--vc", "--versionCompatible"},
      {"-h", "--help"}};
  const auto found =
      std::ranges::find(table(), aliases.contains(name) ? aliases.at(name) : name, &Flag::name);
  return found == table().end() ? nullptr : &*found;
}

void apply(const Flag& flag, const std::optional<std::string>& value, Flags& flags) {
  if (flag.placeholder.empty()) {
    require(!value, "it takes no value");
  } else {
    require(value && !value->empty(), "write it as {}={}", flag.name, flag.placeholder);
  }
  if (flag.action) flag.action(flags, value.value_or(""));
  const bool is_new = flags.given.emplace(flag.name).second;
  if (is_new && flag.phase == Phase::Build) flags.given_to_build.emplace_back(flag.name);
}

}  // namespace

TrtexecFlags parse_trtexec_flags(const std::vector<std::string>& arguments) {
  Flags flags;
  std::vector<std::string> unknown;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    std::optional<std::string> value;
    if (equals != std::string::npos) value = argument.substr(equals + 1);
    const Flag* flag = find_flag(name);
    if (flag == nullptr) {
      unknown.push_back(name);
      continue;
    }
    try {
      apply(*flag, value, flags);
    } catch (const Error& error) {
      fail<OptionError>("{}: {}", name, error.what());
    }
  }
  if (!unknown.empty()) {
    fail<OptionError>("offramp trtexec has no {}\n  hint: see offramp trtexec --help",
                      fmt::join(unknown, ", "));
  }
  return flags;
}

std::string trtexec_help() {
  std::string help =
      "Compiles and times a model, with the flags of NVIDIA's trtexec.\n"
      "Usage: offramp trtexec (--onnx=FILE | --loadEngine=FILE) [FLAG...]\n\n";
  for (const Flag& flag : table()) {
    const char* equals = flag.placeholder.empty() ? "" : "=";
    help += fmt::format("  {:<36}{}\n", fmt::format("{}{}{}", flag.name, equals, flag.placeholder),
                        flag.help);
  }
  return help;
}

}  // namespace offramp::cli
