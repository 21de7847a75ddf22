#include "provider/settings.h"

#include <onnxruntime_session_options_config_keys.h>

#include <charconv>
#include <map>
#include <ranges>

#include "compiler/options/options.h"
#include "support/json.h"

namespace offramp::provider {
namespace {

using Texts = std::map<std::string, std::string>;

// ONNX Runtime puts this before the name of each provider option.
constexpr std::string_view kPrefix = "ep.offrampexecutionprovider.";

template <class T>
bool holds(const OptionSpec& spec) {
  return std::holds_alternative<T Options::*>(spec.member);
}

Stream to_stream(const std::string& name, const std::string& text) {
  std::uintptr_t address = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), address);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<OptionError>("{}: it must be an address in decimal, but is {}", name, in_quotes(text));
  }
  return reinterpret_cast<Stream>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool is_json(const OptionSpec& spec, const std::string& text) {
  return !holds<std::string>(spec) && !holds<Samples>(spec) &&
         (text.starts_with('[') || text.starts_with('{'));
}

/// A value is written as on the command line, or else as JSON.
Options to_options(const Texts& texts) {
  std::vector<std::string> members;
  Texts plain;
  for (const auto& [name, text] : texts) {
    if (is_json(find_option(name), text)) {
      if (!Json::accept(text)) fail<OptionError>("{}: {} is not JSON", name, in_quotes(text));
      members.push_back(fmt::format("{}: {}", dump(name), text));
    } else {
      plain[name] = text;
    }
  }
  Options options = parse_options(fmt::format("{{{}}}", fmt::join(members, ", ")));
  for (const auto& [name, text] : plain) {
    OptionSpec spec = find_option(name);
    spec.flag = spec.name;
    if (holds<ShapeRanges>(spec) || holds<std::vector<ShapeRanges>>(spec)) {
      for (const auto range : std::views::split(text, ',')) {
        set_option(options, spec, {range.begin(), range.end()});
      }
    } else {
      set_option(options, spec, text);
    }
  }
  validate(options);
  return options;
}

}  // namespace

Settings read_settings(const std::unordered_map<std::string, std::string>& entries) {
  Settings settings;
  Texts texts;
  for (const auto& [key, text] : entries) {
    if (key.starts_with(kPrefix)) texts[key.substr(kPrefix.size())] = text;
  }
  if (const auto stream = texts.extract("user_compute_stream")) {
    settings.stream = to_stream(stream.key(), stream.mapped());
  }
  settings.options = to_options(texts);

  const auto entry = [&](const char* key) { return entries.contains(key) ? entries.at(key) : ""; };
  settings.context_model = {.is_wanted = entry(kOrtSessionOptionEpContextEnable) == "1",
                            .embeds = entry(kOrtSessionOptionEpContextEmbedMode) == "1",
                            .path = entry(kOrtSessionOptionEpContextFilePath),
                            .node_prefix = entry(kOrtSessionOptionEpContextNodeNamePrefix)};
  return settings;
}

Options machine_options(const Options& options) {
  Options kept;
  for (const OptionSpec& spec : option_specs()) {
    if (spec.scope != OptionSpec::Scope::Machine) continue;
    std::visit([&](auto member) { kept.*member = options.*member; }, spec.member);
  }
  return kept;
}

}  // namespace offramp::provider
