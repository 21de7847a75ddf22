#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "offramp/options.h"

namespace offramp {

/// One option. Its flag, Python keyword, help, row in the docs and place in a file come from this.
struct OptionSpec {
  enum class Scope {
    Program,  ///< It shapes the program, and is saved with it.
    Build,    ///< It shapes the program, but is not needed once that is compiled.
    Machine,  ///< It is about this machine, and may be given to `load` too.
  };

  std::string_view name;
  std::string_view flag;         ///< Empty if another option's flag sets it.
  std::string_view placeholder;  ///< Stands for the flag's value in the help.
  std::variant<bool Options::*, std::int64_t Options::*, std::string Options::*,
               std::vector<std::string> Options::*, ShapeRanges Options::*,
               std::optional<double> Options::*, Samples Options::*,
               std::optional<std::int64_t> Options::*, std::optional<ByteCount> Options::*,
               std::vector<ShapeRanges> Options::*>
      member;
  Scope scope;
  std::string_view help;
};

std::span<const OptionSpec> option_specs();

/// Throws OptionError if there is none of that name.
const OptionSpec& find_option(std::string_view name);

/// Applies one value as it is written on a command line. Lists and shapes accumulate.
void set_option(Options& options, const OptionSpec& spec, const std::string& text);

/// Reads a JSON object whose keys are option names.
Options parse_options(std::string_view json);

/// The options that are saved with a program, as such an object.
std::string saved_options(const Options& options);

/// Those that differ from their defaults, as such an object.
std::string given_options(const Options& options);

/// Whether it differs from its default.
bool is_set(const Options& options, const OptionSpec& spec);

/// `saved`, with the machine's options taken from `given`. Fails if `given` sets any other.
Options for_loading(Options saved, const Options& given);

/// Throws OptionError on an invalid value.
void validate(const Options& options);

/// 89 for "sm89".
int parse_target(const std::string& target);

/// The table in docs/options.md.
std::string options_table();

}  // namespace offramp
