#include "compiler/options/options.h"

#include <charconv>

#include "compiler/options/profiles.h"
#include "support/byte_count.h"
#include "support/json.h"
#include "support/nesting.h"

namespace offramp {
namespace {

using Scope = OptionSpec::Scope;
using Names = std::vector<std::string>;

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

void from_text(bool& value, const std::string& text) {
  value = text.empty() || text == "true" || text == "True" || text == "1";
  require(value || text == "false" || text == "False" || text == "0",
          "{} is neither true nor false", in_quotes(text));
}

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

void add_range(Options& options, const std::string& text) {
  const std::size_t equals = text.rfind('=');
  require(equals != std::string::npos, "{} must look like x=1x3:8x3:32x3", in_quotes(text));
  std::vector<Dims> shapes;
  for (const std::string& shape : split(text.substr(equals + 1), ':')) {
    Dims& dims = shapes.emplace_back();
    if (!shape.empty())
      std::ranges::transform(split(shape, 'x'), std::back_inserter(dims), parse_integer);
  }
  add_range(options, text.substr(0, equals), to_range(shapes));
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

void read(ShapeRanges& value, const Json& json);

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

Json ranges_json(const ShapeRanges& ranges) {
  Json json = Json::object();
  for (const auto& [name, range] : ranges)
    json[name] = Json::array({range.min, range.opt, range.max});
  return json;
}

Json to_json(const Options& options, const OptionSpec& spec) {
  const auto write = []<class T>(const T& value) {
    if constexpr (std::same_as<T, ShapeRanges>) {
      return ranges_json(value);
    } else if constexpr (std::same_as<T, std::vector<ShapeRanges>>) {
      Json json = Json::array();
      for (const ShapeRanges& profile : value) json.push_back(ranges_json(profile));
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

}  // namespace

void set_option(Options& options, const OptionSpec& spec, const std::string& text) {
  try {
    const auto set = [&]<class T>(T& value) {
      if constexpr (std::same_as<T, ShapeRanges> || std::same_as<T, std::vector<ShapeRanges>>) {
        add_range(options, text);
      } else {
        from_text(value, text);
      }
    };
    std::visit([&](auto member) { set(options.*member); }, spec.member);
  } catch (const Error& error) {
    fail<OptionError>("{}: {}", spec.flag, error.what());
  }
}

Options parse_options(std::string_view json) {
  Options options;
  const Json given = Json::parse(shallow_json(json), nullptr, /*allow_exceptions=*/false);
  if (!given.is_object()) fail<OptionError>("the options cannot be read: {}", json);
  for (const auto& entry : given.items()) {
    const OptionSpec& spec = find_option(entry.key());
    if (entry.value().is_null()) continue;
    try {
      std::visit([&](auto member) { read(options.*member, entry.value()); }, spec.member);
    } catch (const Error& error) {
      fail<OptionError>("{}: {}", spec.name, error.what());
    }
  }
  return options;
}

std::string saved_options(const Options& options) {
  Json json = Json::object();
  for (const OptionSpec& spec : option_specs()) {
    if (spec.scope == Scope::Program) json[std::string(spec.name)] = to_json(options, spec);
  }
  return dump(json);
}

std::string given_options(const Options& options) {
  Json json = Json::object();
  for (const OptionSpec& spec : option_specs()) {
    if (is_set(options, spec)) json[std::string(spec.name)] = to_json(options, spec);
  }
  return dump(json);
}

bool is_set(const Options& options, const OptionSpec& spec) {
  return to_json(options, spec) != to_json({}, spec);
}

Options for_loading(Options saved, const Options& given) {
  for (const OptionSpec& spec : option_specs()) {
    if (spec.scope == Scope::Machine) {
      std::visit([&](auto member) { saved.*member = given.*member; }, spec.member);
    } else if (is_set(given, spec)) {
      fail<OptionError>("{} cannot be set for a program that is already compiled", spec.name);
    }
  }
  return saved;
}

std::string options_table() {
  std::string table = "| Option | Flag | Default | Meaning |\n| --- | --- | --- | --- |\n";
  for (const OptionSpec& spec : option_specs()) {
    const Json fallback = to_json({}, spec);
    const bool is_shown = fallback.is_boolean() || fallback.is_number();
    const std::string value = spec.placeholder.empty() ? "" : fmt::format(" {}", spec.placeholder);
    const std::string flag = spec.flag.empty() ? "" : fmt::format("`{}{}`", spec.flag, value);
    table += fmt::format("| `{}` | {} | {} | {} |\n", spec.name, flag,
                         is_shown ? dump(fallback) : "", spec.help);
  }
  return table;
}

}  // namespace offramp
