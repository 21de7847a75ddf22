#include "support/store.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "support/digest.h"
#include "support/error.h"
#include "support/files.h"
#include "support/log.h"

// An entry is a header, a label, padding and the value. Its file is never changed, only replaced or
// removed, so readers need no lock.

namespace offramp {
namespace {

namespace fs = std::filesystem;

constexpr ByteCount kDefaultLimit = ByteCount{20} << 30;
constexpr std::size_t kMaxEntries = 10'000;  // Each `put` lists them all.
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kDigits = 32;
constexpr std::string_view kExtension = ".offramp";

struct Header {
  std::array<char, kDigits> checksum = {};  ///< Of the file's name and all that follows this field.
  std::uint64_t label_size = 0;
};

std::size_t value_offset(std::size_t label_size) {
  return (sizeof(Header) + label_size + kAlignment - 1) / kAlignment * kAlignment;
}

Header read_header(const Bytes& contents) {
  Header header;
  require(contents.size() >= sizeof header, "it is cut short");
  std::memcpy(&header, contents.data(), sizeof header);
  require(header.label_size < contents.size() && value_offset(header.label_size) <= contents.size(),
          "it is cut short");
  return header;
}

std::string checksum(const fs::path& path, std::vector<std::string_view> parts) {
  parts[0].remove_prefix(kDigits);
  return Digest().add(path.filename().string()).add_joined(parts).text();
}

/// Ours are named KIND-DIGEST.offramp. Empty for any other name.
std::string kind_of(const fs::path& path) {
  const std::string stem = path.stem().string();
  const std::size_t dash = stem.find_first_not_of("abcdefghijklmnopqrstuvwxyz");
  const bool is_ours = path.extension() == kExtension && dash != std::string::npos &&
                       stem[dash] == '-' && stem.size() == dash + 1 + kDigits &&
                       stem.find_first_not_of("0123456789abcdef", dash + 1) == std::string::npos;
  return is_ours ? stem.substr(0, dash) : "";
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::end(file);
       file.increment(error)) {
    paths.push_back(file->path());
  }
  return paths;
}

/// The file system's own clock is too coarse to order uses that follow each other closely.
void mark_used(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

fs::path from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path default_folder() {
  if (fs::path named = from_environment("OFFRAMP_CACHE_DIR"); !named.empty()) return named;
  const fs::path caches = from_environment("XDG_CACHE_HOME");
  if (caches.is_absolute()) return caches / "offramp";
  const fs::path home = from_environment("HOME");
  return home.is_absolute() ? home / ".cache" / "offramp" : "";
}

}  // namespace

std::string Store::Entry::label() const {
  try {
    const Bytes contents = map_file(path);
    return std::string(contents.view().substr(sizeof(Header), read_header(contents).label_size));
  } catch (const Error&) {
    return "";
  }
}

Store::Store(fs::path folder, ByteCount limit) : folder_(std::move(folder)), limit_(limit) {}

fs::path Store::path_of(std::string_view kind, std::string_view key) const {
  fs::path path = folder_ / fmt::format("{}-{}{}", kind, Digest().add(key).text(), kExtension);
  invariant(kind_of(path) == kind, "the kind of a cache entry is a lower-case word");
  return path;
}

std::optional<Bytes> Store::get(std::string_view kind, std::string_view key) const {
  const fs::path path = path_of(kind, key);
  if (std::error_code ignored; !fs::exists(path, ignored)) return std::nullopt;
  try {
    const Bytes contents = read_file(path);
    const std::size_t offset = value_offset(read_header(contents).label_size);
    require(contents.view().starts_with(checksum(path, {contents.view()})), "it is damaged");
    mark_used(path);
    return contents.slice(offset, contents.size() - offset);
  } catch (const Error& error) {
    log(LogLevel::Info, "the cache entry {} is not used: {}", in_quotes(path.string()),
        error.what());
    return std::nullopt;
  }
}

bool Store::put(std::string_view kind, std::string_view key,
                std::span<const std::string_view> parts, std::string_view label) const {
  const fs::path path = path_of(kind, key);
  const Header header = {.label_size = label.size()};
  std::string head(reinterpret_cast<const char*>(&header), sizeof header);
  head.append(label).resize(value_offset(label.size()));
  ByteCount size = head.size();
  for (const std::string_view part : parts) size += part.size();

  bool is_stored = false;
  try {
    require(size <= limit_, "its {} exceed the limit of {}", byte_size(size), byte_size(limit_));
    std::vector<std::string_view> whole = {head};
    whole.insert(whole.end(), parts.begin(), parts.end());
    std::ranges::copy(checksum(path, whole), head.begin());
    // Entries hold weights, and code that the GPU runs, so a folder that we make is private.
    std::error_code ignored;
    if (fs::create_directories(folder_, ignored)) chmod(folder_.c_str(), S_IRWXU);
    replace_file(path, whole, Durability::Loose);
    mark_used(path);
    is_stored = true;
  } catch (const Error& error) {
    log(LogLevel::Info, "an entry is left out of the cache: {}", error.what());
  }
  evict();
  return is_stored;
}

bool Store::put(std::string_view kind, std::string_view key, std::string_view value,
                std::string_view label) const {
  return put(kind, key, std::span(&value, 1), label);
}

std::vector<Store::Entry> Store::list() const {
  std::vector<Entry> entries;
  for (const fs::path& path : files_in(folder_)) {
    Entry entry = {path, kind_of(path)};
    if (entry.kind.empty()) continue;
    std::error_code error;
    entry.size = fs::file_size(path, error);
    if (!error) entry.last_used = fs::last_write_time(path, error);
    if (!error) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_used);
  return entries;
}

void Store::clear() const {
  sweep_drafts();
  std::error_code ignored;
  for (const Entry& entry : list()) fs::remove(entry.path, ignored);
}

void Store::evict() const {
  sweep_drafts();
  ByteCount total = 0;
  std::size_t count = 0;
  std::error_code ignored;
  for (const Entry& entry : list()) {
    total += entry.size;
    if (total > limit_ || ++count > kMaxEntries) fs::remove(entry.path, ignored);
  }
}

void Store::sweep_drafts() const {
  std::error_code ignored;
  for (const fs::path& path : files_in(folder_)) {
    if (!kind_of(path.stem().stem()).empty() && is_abandoned_draft(path)) fs::remove(path, ignored);
  }
}

std::optional<Store> open_store(const Options& options) {
  const fs::path folder =
      options.cache_dir.empty() ? default_folder() : fs::path(options.cache_dir);
  if (options.no_cache || folder.empty()) return std::nullopt;
  // The working folder may change while a program lives.
  std::error_code ignored;
  const fs::path absolute = fs::absolute(folder, ignored);
  if (absolute.empty()) return std::nullopt;
  return Store(absolute, options.cache_limit.value_or(kDefaultLimit));
}

}  // namespace offramp
