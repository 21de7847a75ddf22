#pragma once

#include <filesystem>
#include <map>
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

/// A zip archive, whose entries are read when they are asked for.
///
/// Opening fails if it would unpack to more than `allowance` bytes and 100 times its own size.
class ZipReader {
 public:
  ZipReader(Bytes archive, std::size_t allowance);
  ZipReader(const std::filesystem::path& path, std::size_t allowance);

  /// In the archive's order, without folders and without what macOS adds.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  std::size_t unpacked_size() const { return unpacked_size_; }

  /// A copy of the entry. Fails if it is missing, or if its checksum is wrong.
  Bytes read(const std::string& name) const;

 private:
  struct Entry {
    std::uint64_t index = 0;
    std::size_t size = 0;
  };

  void list_entries(std::size_t archive_size, std::size_t allowance);

  Bytes bytes_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
  std::size_t unpacked_size_ = 0;
};

/// Stores the entries uncompressed. The file appears whole or not at all.
void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries);

}  // namespace offramp
