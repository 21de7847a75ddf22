#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "offramp/options.h"
#include "support/bytes.h"

namespace offramp {

/// A folder of checksummed entries, which any number of threads and processes may share. Whatever
/// goes wrong with one, such as damage, a full disk or a read-only folder, is a miss and never an
/// error. Other files in the folder are left alone.
class Store {
 public:
  struct Entry {
    std::filesystem::path path;
    std::string kind;
    ByteCount size = 0;
    std::filesystem::file_time_type last_used;

    /// What `put` was given to describe it.
    std::string label() const;
  };

  Store(std::filesystem::path folder, ByteCount limit);

  const std::filesystem::path& folder() const { return folder_; }
  ByteCount limit() const { return limit_; }

  /// `kind` is a lower-case word, such as "timing", and `key` is any text. The value is mapped at a
  /// multiple of 64, and outlasts the entry.
  std::optional<Bytes> get(std::string_view kind, std::string_view key) const;

  /// Stores `parts` end to end, in place of any earlier value, and evicts the entries that were
  /// used longest ago until the rest fit the limit. Returns whether the value was stored.
  bool put(std::string_view kind, std::string_view key, std::span<const std::string_view> parts,
           std::string_view label = "") const;
  bool put(std::string_view kind, std::string_view key, std::string_view value,
           std::string_view label = "") const;

  /// The most recently used come first.
  std::vector<Entry> list() const;

  /// Removes every entry that it can.
  void clear() const;

 private:
  std::filesystem::path path_of(std::string_view kind, std::string_view key) const;
  void evict() const;
  void sweep_drafts() const;

  std::filesystem::path folder_;
  ByteCount limit_;
};

/// The cache that the options ask for. None with `no_cache`, or for a user with no home.
std::optional<Store> open_store(const Options& options);

}  // namespace offramp
