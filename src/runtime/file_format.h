#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "support/bytes.h"

// The `.ofr` file. docs/file-format.md describes it.

namespace offramp {

/// What compiling made that is worth keeping, by a key that says what it was made from.
using Artifacts = std::map<std::string, std::vector<Bytes>>;

struct ProgramFile {
  std::string options;  ///< JSON.
  Bytes graph;          ///< The text form.
  std::vector<Bytes> constants;
  Artifacts artifacts;
  std::string convention = {};  ///< JSON, or empty.
};

bool has_program_magic(std::string_view contents);

/// The result's bytes are views of `contents`. Fails if a checksum does not match.
ProgramFile parse_program_file(const Bytes& contents);

void write_program_file(const std::filesystem::path& path, const ProgramFile& file);

}  // namespace offramp
