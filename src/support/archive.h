#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "support/bytes.h"

struct zip;

namespace offramp {

struct ArchiveEntry {
  std::string name;
  Bytes contents;
};

/// A zip archive in memory, whose entries are read when they are asked for.
class ZipReader {
 public:
  explicit ZipReader(Bytes archive);

  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const;

  /// A copy of the entry. Fails if it is missing, or if its checksum is wrong.
  Bytes read(const std::string& name) const;

 private:
  Bytes bytes_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
};

std::vector<ArchiveEntry> read_zip(const std::filesystem::path& path);

/// Stores the entries uncompressed. The file appears whole or not at all.
void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries);

}  // namespace offramp
