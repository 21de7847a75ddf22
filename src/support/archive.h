#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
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

  /// The same for many, on several threads.
  std::vector<Bytes> read(std::span<const std::string> names) const;

 private:
  struct Entry {
    std::uint64_t index = 0;
    std::size_t size = 0;
    std::uint32_t checksum = 0;
  };

  /// One thread at a time may use the result.
  std::shared_ptr<zip> open() const;
  Bytes read(zip& archive, const std::string& name) const;
  void list_entries(std::size_t archive_size, std::size_t allowance);

  Bytes bytes_;
  std::filesystem::path path_;  // If it is not in `bytes_`.
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
  std::size_t unpacked_size_ = 0;
};

/// Stores the entries uncompressed. The file appears whole or not at all.
void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries);

}  // namespace offramp
