#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

#include "offramp/offramp.h"

namespace offramp::provider {

/// What a session's options ask of the provider.
struct Settings {
  /// How to write a model whose nodes are compiled programs.
  struct ContextModel {
    bool is_wanted = false;
    bool embeds = false;
    std::filesystem::path path;
    std::string node_prefix;
  };

  Options options;
  std::optional<Stream> stream;  ///< The user's, on which to run.
  ContextModel context_model;
};

/// Takes all of a session's configuration entries. Throws OptionError.
Settings read_settings(const std::unordered_map<std::string, std::string>& entries);

/// Without what a compiled program has settled.
Options machine_options(const Options& options);

}  // namespace offramp::provider
