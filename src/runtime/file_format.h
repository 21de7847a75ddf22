#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/derivation.h"
#include "support/bytes.h"

// The `.ofr` file. docs/file-format.md describes it.

namespace offramp {

inline constexpr std::uint64_t kFormatVersion = 2;

/// What compiling made that is worth keeping, by a key that says what it was made from.
using Artifacts = std::map<std::string, std::vector<Bytes>>;

struct ProgramFile {
  std::string options;  ///< JSON.
  Bytes graph;          ///< The text form.
  std::vector<Bytes> constants;
  Artifacts artifacts;
  Derivations derivations = {};  ///< Written in place of those constants. Reading carries them out.
  std::string convention = {};   ///< JSON, or empty.
  std::string producer = {};     ///< Which Offramp wrote it. Only reading sets this.
  std::uint64_t version = kFormatVersion;  ///< As it was read. Only the latest is written.
};

/// A file may hold further programs among its artifacts, with which it shares equal constants.
void add_inner_file(Artifacts& outer, const std::string& name, ProgramFile inner);
std::optional<ProgramFile> take_inner_file(Artifacts& outer, const std::string& name);

bool has_program_magic(std::string_view contents);

/// The result's bytes are views of `contents`, but for derived constants. Fails if a checksum does
/// not match.
ProgramFile parse_program_file(const Bytes& contents);

/// The file's parts, end to end. Most are views of `file`'s own bytes.
std::vector<Bytes> encode_program_file(const ProgramFile& file);

std::vector<std::string_view> views_of(std::span<const Bytes> parts);

void write_program_file(const std::filesystem::path& path, const ProgramFile& file);

}  // namespace offramp
