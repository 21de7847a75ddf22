#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/bytes.h"

namespace offramp {

struct ArchiveEntry {
  std::string name;
  Bytes contents;
};

std::vector<ArchiveEntry> read_zip(const std::filesystem::path& path);

/// Stores the entries uncompressed. The file appears whole or not at all.
void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries);

}  // namespace offramp
