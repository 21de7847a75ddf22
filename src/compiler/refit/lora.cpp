#include "compiler/refit/lora.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <regex>

#include "device/transfer.h"
#include "import/parse_file.h"
#include "import/safetensors.h"
#include "support/json.h"
#include "support/log.h"
#include "support/nesting.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kAlpha = ".alpha";
constexpr std::string_view kTransposed = ".fan_in_fan_out";
constexpr std::size_t kMaxName = 1000;  // A regular expression recurses for each character.

/// How the names of two factors end.
struct Spelling {
  std::string_view down;
  std::string_view up;
  bool is_table = false;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {".lora_A.weight", ".lora_B.weight"},
    {".lora.down.weight", ".lora.up.weight"},
    {".lora_down.weight", ".lora_up.weight"},
    {".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"},
    {".lora_embedding_A", ".lora_embedding_B", true},
});

/// With these, an adapter is more than a product that is added to the model's own weights.
constexpr auto kOtherMethods =
    std::to_array<const char*>({"use_dora", "alora_invocation_tokens", "target_parameters",
                                "layer_replication", "loftq_config", "arrow_config"});

/// The update of one module's weight.
struct Factors {
  std::string module;
  std::string part;  ///< Of a pipeline, with the separator after it. It may be empty.
  Tensor down;       ///< [rank, inputs...]
  Tensor up;         ///< [outputs, rank, 1...]
  bool is_table = false;
  bool prefers_transposed = false;
  std::optional<double> alpha = std::nullopt;

  std::int64_t rank() const { return down.shape()[0]; }
  std::int64_t inputs() const { return down.element_count() / rank(); }
  std::int64_t outputs() const { return up.shape()[0]; }

  /// Its path within the model.
  std::string path() const {
    return module.substr(module.starts_with(kPeftPrefix) ? kPeftPrefix.size() : part.size());
  }

  /// Whether the weight lies transposed, or nothing if it has another shape.
  std::optional<bool> orientation_in(const Dims& shape) const {
    Dims own = down.shape();
    own[0] = outputs();
    const bool fits_transposed = shape == Dims{inputs(), outputs()};
    if (fits_transposed && (is_table || prefers_transposed || shape != own)) return true;
    return shape == own && !is_table ? std::optional(false) : std::nullopt;
  }
};

Tensor on_host(const Tensor& x) {
  return x.device() == Device::Host ? x : snapshots_of({&x, 1}).front();
}

std::string part_of(const std::string& module) {
  static const std::regex kPart(R"((unet|transformer|text_encoder)(_\d)?\.|lora_(unet|te\d?)_)");
  std::smatch match;
  std::regex_search(module, match, kPart, std::regex_constants::match_continuous);
  return match.str();
}

/// Null unless it names the first of two factors.
const Spelling* spelling_of(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kSpellings, [&](const Spelling& x) { return name.ends_with(x.down); });
  return found != kSpellings.end() ? found : nullptr;
}

/// Takes them out of `tensors`.
std::vector<Factors> take_factors(WeightsByName& tensors) {
  std::vector<Factors> all;
  for (const auto& [name, down] : WeightsByName(tensors)) {
    const Spelling* spelling = spelling_of(name);
    if (spelling == nullptr) continue;
    const std::string module = name.substr(0, name.size() - spelling->down.size());
    const auto take = [&](std::string_view ending) {
      return tensors.extract(module + std::string(ending));
    };
    const auto scalar = [&](std::string_view ending) -> std::optional<double> {
      const auto found = take(ending);
      if (!found) return std::nullopt;
      require(found.mapped().element_count() == 1, "{} is not one number", in_quotes(found.key()));
      return elements<double>(on_host(found.mapped()))[0];
    };
    take(spelling->down);
    const auto up = take(spelling->up);
    require(!up.empty() && name.size() <= kMaxName, "the LoRA has {}, but not its other factor",
            in_quotes(name));
    const Dims& shape = up.mapped().shape();
    require(shape.size() >= 2 && down.shape().size() == shape.size() && down.element_count() > 0 &&
                shape[1] == down.shape()[0] && up.mapped().element_count() == shape[0] * shape[1],
            "the LoRA's factors for {} have the shapes {} and {}, which cannot be multiplied",
            in_quotes(module), shape, down.shape());
    all.push_back({module, part_of(module), down, up.mapped(), spelling->is_table,
                   scalar(kTransposed).value_or(0) != 0, scalar(kAlpha)});
  }
  return all;
}

/// PEFT's lies beside the file, and that of diffusers within it.
Json config_of(const std::filesystem::path& file) {
  const auto parse = [](std::string_view text) {
    Json config = Json::parse(shallow_json(text), nullptr, /*allow_exceptions=*/false);
    require(config.is_object(), "the LoRA's configuration is not a JSON object");
    return config;
  };
  if (const auto text = read_safetensors_note(file, "lora_adapter_metadata")) return parse(*text);
  const std::filesystem::path beside = file.parent_path() / "adapter_config.json";
  if (!std::filesystem::exists(beside)) return Json::object();
  return parse_file(beside, [&](const Bytes& contents) { return parse(contents.view()); });
}

/// That of diffusers names the part of the pipeline in each key.
Json setting(const Json& config, const Factors& factors, const std::string& key) {
  return config.value(factors.part + key, config.value(key, Json()));
}

bool is_on(const Json& value) { return value.is_boolean() ? value.get<bool>() : !value.empty(); }

/// What, divided by the rank, scales the product. Nothing if the configuration does not say.
std::optional<double> alpha_of(const Factors& factors, const Json& config) {
  for (const char* method : kOtherMethods) {
    require(!is_on(setting(config, factors, method)), "it has {}, and is no plain LoRA", method);
  }
  const Json start = setting(config, factors, "init_lora_weights");
  const bool keeps_base =
      !start.is_string() || start == "gaussian" || start == "eva" || start == "orthogonal";
  require(keeps_base, "it was trained from {}, which changes the model's own weights",
          start.dump());

  Json alpha = setting(config, factors, "lora_alpha");
  const Json patterns = setting(config, factors, "alpha_pattern");
  for (const auto& [pattern, value] : patterns.items()) {
    require(pattern.size() <= kMaxName, "a pattern is too long");
    if (!std::regex_match(factors.path(), std::regex(fmt::format(R"((.*\.)?({}))", pattern))))
      continue;
    alpha = value;
    break;
  }
  if (alpha.is_null()) return std::nullopt;
  const bool is_stabilized = is_on(setting(config, factors, "use_rslora"));
  return alpha.get<double>() * (is_stabilized ? std::sqrt(factors.rank()) : 1.0);
}

/// Some files have underscores for dots.
std::string flattened(std::string name) {
  std::ranges::replace(name, '.', '_');
  return '_' + name;
}

/// Finds weights by the paths of their modules. Either may start at a module further out.
class Finder {
 public:
  explicit Finder(const WeightTable& table) : table_(table) {
    for (const auto& [name, weight] : table.values) names_[flattened(name)] = name;
    for (const auto& [name, first] : table.ties) names_[flattened(name)] = name;
    for (const std::string& name : table.unused) names_[flattened(name)] = name;
  }

  /// Empty unless there is one such, of the right shape.
  std::string find(const Factors& factors) const {
    const std::string own = flattened(factors.path() + ".weight");
    std::vector<std::string> found;
    for (const auto& [flat, name] : names_) {
      if (flat == own) return fits(factors, name) ? name : "";
      if (flat.ends_with(own) || own.ends_with(flat)) found.push_back(name);
    }
    return found.size() == 1 && fits(factors, found[0]) ? found[0] : "";
  }

 private:
  bool fits(const Factors& factors, const std::string& name) const {
    return !table_.values.contains(name) || factors.orientation_in(table_.shape_of(name));
  }

  const WeightTable& table_;
  std::map<std::string, std::string> names_;
};

Tensor sum_of(const Tensor& weight, const Factors& factors) {
  require(factors.alpha || !factors.module.starts_with(kPeftPrefix),
          "the LoRA's scale is not known\n  hint: keep its adapter_config.json beside it");
  const auto rank = static_cast<double>(factors.rank());
  const auto scale = static_cast<float>(factors.alpha.value_or(rank) / rank);
  const std::vector<float> down = elements<float>(on_host(factors.down));
  const std::vector<float> up = elements<float>(on_host(factors.up));
  const bool is_transposed = factors.orientation_in(weight.shape()).value();
  const std::int64_t inputs = factors.inputs();
  std::vector<float> sum = elements<float>(weight);
  parallel_for(factors.outputs(), down.size(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t output = begin; output < end; ++output) {
      std::vector<float> row(inputs);
      for (std::int64_t k = 0; k < factors.rank(); ++k) {
        const float factor = up[output * factors.rank() + k];
        for (std::int64_t i = 0; i < inputs; ++i) row[i] += factor * down[k * inputs + i];
      }
      for (std::int64_t i = 0; i < inputs; ++i) {
        sum[is_transposed ? i * factors.outputs() + output : output * inputs + i] += scale * row[i];
      }
    }
  });
  return make_tensor(weight.dtype(), weight.shape(), sum);
}

/// A pipeline's file may have factors for several parts, of which the program is one.
std::vector<Factors> own_part(const std::vector<Factors>& all, const Finder& finder) {
  std::map<std::string, std::vector<Factors>> parts;
  for (const Factors& factors : all) parts[factors.part].push_back(factors);
  if (parts.size() == 1) return all;
  const auto is_known = [&](const Factors& factors) { return !finder.find(factors).empty(); };
  std::erase_if(parts,
                [&](const auto& part) { return std::ranges::none_of(part.second, is_known); });
  require(parts.size() == 1, "the LoRA is for several models, and {} of them fit this one",
          parts.size());
  log(LogLevel::Warning, "of the LoRA, only the tensors that start with {} are for this model",
      in_quotes(parts.begin()->first));
  return parts.begin()->second;
}

}  // namespace

std::filesystem::path lora_file_in(const std::filesystem::path& path) {
  for (const char* name : {"adapter_model.safetensors", "pytorch_lora_weights.safetensors"}) {
    if (std::error_code none; std::filesystem::exists(path / name, none)) return path / name;
  }
  return path;
}

NamedTensors with_lora_settings(NamedTensors tensors, const std::filesystem::path& file) try {
  WeightsByName by_name(tensors.begin(), tensors.end());
  const std::vector<Factors> all = take_factors(by_name);
  const Json config = all.empty() ? Json() : config_of(file);
  for (const Factors& factors : all) {
    const auto add = [&](std::string_view ending, double value) {
      tensors.emplace_back(factors.module + std::string(ending),
                           make_tensor<double>(DType::Float64, {}, {value}));
    };
    if (const auto alpha = alpha_of(factors, config); alpha && !factors.alpha) add(kAlpha, *alpha);
    if (is_on(setting(config, factors, "fan_in_fan_out"))) add(kTransposed, 1);
  }
  return tensors;
} catch (const std::exception& error) {
  fail("cannot use {}: {}", in_quotes(file.string()), error.what());
}

NamedTensors with_lora_added(const NamedTensors& given, const WeightTable& table) {
  // A model may have been compiled with its adapters, whose factors are then weights like any
  // other.
  const auto is_own_factor = [&](const auto& tensor) {
    return spelling_of(tensor.first) != nullptr && table.values.contains(tensor.first);
  };
  if (std::ranges::any_of(given, is_own_factor)) return given;
  WeightsByName rest(given.begin(), given.end());
  const std::vector<Factors> all = take_factors(rest);
  if (all.empty()) return given;

  // PEFT also saves whole modules that were trained, such as a classifier.
  static const std::regex kWrappers(R"(^base_model\.model\.|\.base_layer(?=\.))");
  WeightsByName weights;
  for (const auto& [name, tensor] : rest) {
    weights[std::regex_replace(name.substr(0, kMaxName), kWrappers, "")] = tensor;
  }
  const Finder finder(table);
  for (const Factors& factors : own_part(all, finder)) {
    const std::string name = finder.find(factors);
    require(!name.empty(), "the LoRA has {} by {} for {}, but the model has no such weight",
            factors.outputs(), factors.inputs(), in_quotes(factors.module));
    if (table.unused.contains(name)) continue;
    const auto is_tie = [&](const auto& tie) { return tie.first == name || tie.second == name; };
    require(std::ranges::none_of(table.ties, is_tie),
            "the LoRA changes {} alone, which is one tensor with another weight", in_quotes(name));
    const Tensor& base = weights.contains(name) ? weights.at(name) : table.values.at(name);
    require(base.shape() == table.shape_of(name), "{} cannot take a LoRA", in_quotes(name));
    weights[name] = sum_of(on_host(base), factors);
  }
  return {weights.begin(), weights.end()};
}

}  // namespace offramp
