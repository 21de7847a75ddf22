#include "compiler/options.h"

#include <array>
#include <charconv>

#include "compiler/backends.h"
#include "ir/symbols.h"
#include "precision/mode.h"
#include "support/byte_count.h"
#include "support/json.h"

namespace offramp {
namespace {

using Scope = OptionSpec::Scope;
using Names = std::vector<std::string>;

constexpr auto kSpecs = std::to_array<OptionSpec>({
    {"backends", "--backends", "NAME,...", &Options::backends, Scope::Program,
     "Who may take nodes, by priority: tensorrt, cuda, onednn, reference. The default is all that "
     "work "
     "here. Where tensorrt and cuda are next to each other, they are timed and the faster wins. "
     "reference is always last, and may stand alone."},
    {"target", "--target", "smNN", &Options::target, Scope::Program,
     "Place and build for a GPU that need not be here, such as sm89. The report describes that "
     "GPU; the program still runs here, on what is available."},
    {"shapes", "--shape", "NAME=MIN:OPT:MAX", &Options::shapes, Scope::Program,
     "The range of a dynamic input, such as x=1x3:8x3:32x3, or its one shape. A call outside it is "
     "refused. Without a range, any shape runs."},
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
     "convolutions, and int4 and fp4 the weights of products, with the rest in fp16. Inputs and "
     "outputs keep their types."},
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
     "this. 0 "
     "sets no bound."},
    {"truncate_double", "--truncate-double", "", &Options::truncate_double, Scope::Program,
     "Compute float64 in float32, so that TensorRT can take it. Inputs and outputs keep their "
     "types."},
    {"truncate_long", "--truncate-long", "", &Options::truncate_long, Scope::Program,
     "Compute int64 in int32, where values beyond 32 bits wrap. A node with a constant that does "
     "not fit stays in int64, and inputs and outputs keep their types."},
    {"refittable", "--refittable", "", &Options::refittable, Scope::Program,
     "Let refit give the program other weights."},
    {"checked", "--checked", "", &Options::checked, Scope::Program,
     "Make an index out of range an error on the GPU too, at some cost in speed."},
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
     "When loading, fail rather than build again or fall back."},
});

Names split(std::string_view text, char separator) {
  Names parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::int64_t parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(), "{} is not a whole number",
          in_quotes(text));
  return value;
}

ShapeRange to_range(const std::vector<Dims>& shapes) {
  require(shapes.size() == 1 || shapes.size() == 3, "give one shape, or three: min, opt and max");
  return {shapes.front(), shapes[shapes.size() / 2], shapes.back()};
}

void from_text(bool& value, const std::string& /*text*/) { value = true; }
void from_text(std::int64_t& value, const std::string& text) { value = parse_integer(text); }
void from_text(std::string& value, const std::string& text) { value = text; }
void from_text(Samples& value, const std::string& text) {
  require(!text.empty() && value.path.empty(), "give one file, or one folder");
  value.path = text;
}

void from_text(double& value, const std::string& text) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(), "{} is not a number",
          in_quotes(text));
}

void from_text(ByteCount& value, const std::string& text) { value = parse_byte_count(text); }

template <class T>
void from_text(std::optional<T>& value, const std::string& text) {
  from_text(value.emplace(), text);
}

void from_text(Names& value, const std::string& text) {
  std::ranges::copy(split(text, ','), std::back_inserter(value));
}

void from_text(ShapeRanges& value, const std::string& text) {
  const std::size_t equals = text.rfind('=');
  require(equals != std::string::npos, "{} must look like x=1x3:8x3:32x3", in_quotes(text));
  std::vector<Dims> shapes;
  for (const std::string& shape : split(text.substr(equals + 1), ':')) {
    Dims& dims = shapes.emplace_back();
    if (!shape.empty())
      std::ranges::transform(split(shape, 'x'), std::back_inserter(dims), parse_integer);
  }
  value[text.substr(0, equals)] = to_range(shapes);
}

void expect(bool condition, std::string_view wanted, const Json& json) {
  require(condition, "it must be {}, but is {}", wanted, dump(json));
}

void read(bool& value, const Json& json) {
  expect(json.is_boolean(), "true or false", json);
  value = json;
}

void read(std::int64_t& value, const Json& json) {
  expect(json.is_number_integer(), "a whole number", json);
  value = json;
}

void read(std::string& value, const Json& json) {
  expect(json.is_string(), "a string", json);
  value = json;
}

void read(double& value, const Json& json) {
  expect(json.is_number(), "a number", json);
  value = json;
}

void read(Samples& value, const Json& json) {
  expect(json.is_string(), "a path", json);
  from_text(value, json);
}

void read(ByteCount& value, const Json& json) {
  expect(json.is_number_unsigned() || json.is_string(), "a size, such as 1024 or \"2GiB\"", json);
  value = json.is_string() ? parse_byte_count(json.get<std::string>()) : json.get<ByteCount>();
}

template <class T>
void read(std::optional<T>& value, const Json& json) {
  read(value.emplace(), json);
}

template <class T>
void read(std::vector<T>& value, const Json& json) {
  expect(json.is_array(), "a list", json);
  for (const Json& item : json) read(value.emplace_back(), item);
}

void read(ShapeRanges& value, const Json& json) {
  expect(json.is_object(), "a map from input names to shapes", json);
  for (const auto& [name, given] : json.items()) {
    const bool is_range = given.is_array() && !given.empty() && given[0].is_array();
    std::vector<Dims> shapes;
    read(shapes, is_range ? given : Json::array({given}));
    value[name] = to_range(shapes);
  }
}

Json to_json(const Options& options, const OptionSpec& spec) {
  const auto write = []<class T>(const T& value) {
    if constexpr (std::same_as<T, ShapeRanges>) {
      Json json = Json::object();
      for (const auto& [name, range] : value)
        json[name] = Json::array({range.min, range.opt, range.max});
      return json;
    } else if constexpr (std::same_as<T, Samples>) {
      return value.empty() ? Json() : Json(value.path);
    } else if constexpr (requires { value.has_value(); }) {
      return value ? Json(*value) : Json();
    } else {
      return Json(value);
    }
  };
  return std::visit([&](auto member) { return write(options.*member); }, spec.member);
}

void validate(const std::string& name, const ShapeRange& range) {
  const auto& [min, opt, max] = range;
  const auto ordered = [](const Dims& low, const Dims& high) {
    return std::ranges::equal(low, high, std::less_equal());
  };
  if (!ordered(Dims(min.size(), 0), min) || !ordered(min, opt) || !ordered(opt, max) ||
      !ordered(max, Dims(max.size(), kMaxExtent))) {
    fail<OptionError>(
        "the shapes of {} are {}, {} and {}, but must have one rank and ascend from 0",
        in_quotes(name), min, opt, max);
  }
}

void validate(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail<OptionError>("{} is {}, but must lie in {}..{}", name, value, least, most);
  }
}

}  // namespace

std::span<const OptionSpec> option_specs() { return kSpecs; }

void set_option(Options& options, const OptionSpec& spec, const std::string& text) {
  try {
    std::visit([&](auto member) { from_text(options.*member, text); }, spec.member);
  } catch (const Error& error) {
    fail<OptionError>("{}: {}", spec.flag, error.what());
  }
}

Options parse_options(std::string_view json) {
  Options options;
  const Json given = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!given.is_object()) fail<OptionError>("the options cannot be read: {}", json);
  for (const auto& entry : given.items()) {
    const auto* spec = std::ranges::find(kSpecs, entry.key(), &OptionSpec::name);
    if (spec == kSpecs.end()) {
      std::vector<std::string_view> names;
      std::ranges::transform(kSpecs, std::back_inserter(names), &OptionSpec::name);
      fail<OptionError>("there is no option {}; the options are {}", in_quotes(entry.key()),
                        fmt::join(names, ", "));
    }
    if (entry.value().is_null()) continue;
    try {
      std::visit([&](auto member) { read(options.*member, entry.value()); }, spec->member);
    } catch (const Error& error) {
      fail<OptionError>("{}: {}", spec->name, error.what());
    }
  }
  return options;
}

std::string saved_options(const Options& options) {
  Json json = Json::object();
  for (const OptionSpec& spec : kSpecs) {
    if (spec.scope == Scope::Program) json[std::string(spec.name)] = to_json(options, spec);
  }
  return dump(json);
}

Options for_loading(Options saved, const Options& given) {
  for (const OptionSpec& spec : kSpecs) {
    if (spec.scope == Scope::Machine) {
      std::visit([&](auto member) { saved.*member = given.*member; }, spec.member);
    } else if (to_json(given, spec) != to_json({}, spec)) {
      fail<OptionError>("{} cannot be set for a program that is already compiled", spec.name);
    }
  }
  return saved;
}

int parse_target(const std::string& target) {
  const std::string digits =
      target.substr(std::min(target.size(), target.starts_with("sm_") ? 3UL : 2UL));
  const bool is_number = !digits.empty() && digits.size() <= 3 &&
                         digits.find_first_not_of("0123456789") == std::string::npos;
  if (!target.starts_with("sm") || !is_number || std::stoi(digits) < 75) {
    fail<OptionError>("the target is {}, but must be sm75 or later, such as sm89",
                      in_quotes(target));
  }
  return std::stoi(digits);
}

void validate(const Options& options) {
  validate_backend_names(options.backends);
  if (!options.target.empty()) parse_target(options.target);
  for (const auto& [name, range] : options.shapes) validate(name, range);
  precision::validate(options);
  validate("min_block_size", options.min_block_size, 1, kMaxExtent);
  validate("threads", options.threads, 0, 1024);
  validate("build_timeout", options.build_timeout, 1, kMaxExtent);
  const std::string& driver = options.tensorrt_driver;
  if (!driver.empty() && driver != "cpp" && driver != "python") {
    fail<OptionError>("tensorrt_driver is {}, but must be cpp or python", in_quotes(driver));
  }
}

std::string options_table() {
  std::string table = "| Option | Flag | Default | Meaning |\n| --- | --- | --- | --- |\n";
  for (const OptionSpec& spec : kSpecs) {
    const Json fallback = to_json({}, spec);
    const bool is_shown = fallback.is_boolean() || fallback.is_number();
    const std::string value = spec.placeholder.empty() ? "" : fmt::format(" {}", spec.placeholder);
    table += fmt::format("| `{}` | `{}{}` | {} | {} |\n", spec.name, spec.flag, value,
                         is_shown ? dump(fallback) : "", spec.help);
  }
  return table;
}

}  // namespace offramp
