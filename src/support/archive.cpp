#include "support/archive.h"

#include <zip.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "support/error.h"
#include "support/interrupt.h"
#include "support/litter.h"
#include "support/pages.h"
#include "support/parallel.h"

namespace offramp {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::size_t kMaxRatio = 100;

/// Takes over `source`, which is null if making it failed with `error`.
std::shared_ptr<zip_t> open_source(zip_source_t* source, zip_error_t& error) {
  zip_t* opened = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (opened == nullptr) {
    zip_source_free(source);
    fail("the zip archive is damaged or cut short: {}", cause);
  }
  return {opened, zip_discard};
}

Archive create_archive(const std::filesystem::path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot write {}: {}", in_quotes(path.string()), cause);
}

// Reads to the end, not to the declared size: only there does libzip compare checksums.
Bytes read_entry(zip_t* archive, std::uint64_t index, std::size_t size) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen_index(archive, index, 0),
                                                                 zip_fclose);
  if (!entry) fail("{}", zip_strerror(archive));
  const std::shared_ptr<void> memory = allocate_zeros(size);
  char* const contents = static_cast<char*>(memory.get());
  std::size_t filled = 0;
  std::vector<char> block(std::min<std::size_t>(size + 1, 1 << 18));
  while (const zip_int64_t count = zip_fread(entry.get(), block.data(), block.size())) {
    if (count < 0) fail("{}", zip_file_strerror(entry.get()));
    require(filled + count <= size, "it is longer than the archive says");
    copy_over_zeros(contents + filled, block.data(), count);
    filled += count;
  }
  return {{contents, filled}, memory};
}

}  // namespace

ZipReader::ZipReader(Bytes archive, std::size_t allowance)
    : bytes_(std::move(archive)), archive_(open()) {
  list_entries(bytes_.size(), allowance);
}

ZipReader::ZipReader(const std::filesystem::path& path, std::size_t allowance)
    : path_(path), archive_(open()) {
  std::error_code failure;
  const std::size_t size = std::filesystem::file_size(path, failure);
  list_entries(failure ? 0 : size, allowance);
}

std::shared_ptr<zip> ZipReader::open() const {
  zip_error_t error;
  zip_error_init(&error);
  return open_source(path_.empty()
                         ? zip_source_buffer_create(bytes_.data(), bytes_.size(), 0, &error)
                         : zip_source_file_create(path_.c_str(), 0, 0, &error),
                     error);
}

void ZipReader::list_entries(std::size_t archive_size, std::size_t allowance) {
  const std::size_t limit = std::max(allowance, kMaxRatio * archive_size);
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, 0, &entry) != 0) {
      fail("the zip archive is damaged: {}", zip_strerror(archive_.get()));
    }
    const std::string name = entry.name;
    if (name.ends_with('/') || is_litter(name)) continue;
    if (entry.size > limit - unpacked_size_) {
      fail(
          "the zip archive of {} would unpack to more than {}\n"
          "  hint: if you trust it, store it without compression",
          byte_size(archive_size), byte_size(limit));
    }
    unpacked_size_ += entry.size;
    if (!entries_.emplace(name, Entry{entry.index, entry.size, entry.crc}).second) {
      fail("the zip archive has two entries named {}", in_quotes(name));
    }
    names_.push_back(name);
  }
}

Bytes ZipReader::read(zip& archive, const std::string& name) const {
  const auto found = entries_.find(name);
  require(found != entries_.end(), "the archive has no entry {}", in_quotes(name));
  const auto [index, size, checksum] = found->second;
  zip_stat_t now;
  require(zip_stat_index(&archive, index, 0, &now) == 0 && now.crc == checksum,
          "the archive was replaced while it was being read");
  try {
    return read_entry(&archive, index, size);
  } catch (const Error& error) {
    fail("the entry {} is damaged: {}", in_quotes(name), error.what());
  }
}

Bytes ZipReader::read(const std::string& name) const { return read(*archive_, name); }

std::vector<Bytes> ZipReader::read(std::span<const std::string> names) const {
  constexpr std::size_t kBytesPerThread = 32 << 20;
  std::vector<Bytes> contents(names.size());
  std::atomic<std::size_t> next = 0;
  const auto threads = std::min(names.size(), 1 + unpacked_size_ / kBytesPerThread);
  parallel_for(static_cast<std::int64_t>(threads), kBytesPerThread,
               [&](std::int64_t first, std::int64_t) {
                 if (next >= names.size()) return;
                 const std::shared_ptr<zip> own = first == 0 ? archive_ : open();
                 for (std::size_t index = next++; index < names.size(); index = next++) {
                   check_interrupt();
                   contents[index] = read(*own, names[index]);
                 }
               });
  return contents;
}

void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries) {
  Archive archive = create_archive(path);
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    fail("cannot write {}: {}", in_quotes(path.string()), zip_strerror(archive.get()));
  };
  for (const auto& [name, contents] : entries) {
    require(name.find('\0') == std::string::npos, "cannot write {}: no entry can be named {}",
            in_quotes(path.string()), in_quotes(name));
    zip_source_t* source = zip_source_buffer(archive.get(), contents.data(), contents.size(), 0);
    check(source != nullptr);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freed_by_close = archive.release();
}

}  // namespace offramp
