#include "support/archive.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <memory>

#include "support/error.h"
#include "support/files.h"

namespace offramp {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Entry = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

Archive open_archive(const std::filesystem::path& path, int flags, std::string_view verb) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot {} {}: {}", verb, in_quotes(path.string()), cause);
}

// Reads to the end, not to the declared size: only there does libzip compare checksums.
Bytes read_entry(zip_t* archive, zip_int64_t index, std::size_t expected_size = 0) {
  const Entry entry(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!entry) fail("{}", zip_strerror(archive));
  std::string contents;
  contents.reserve(expected_size);
  std::array<char, 1 << 16> block{};
  while (const zip_int64_t count = zip_fread(entry.get(), block.data(), block.size())) {
    if (count < 0) fail("{}", zip_file_strerror(entry.get()));
    contents.append(block.data(), count);
  }
  return Bytes(std::move(contents));
}

}  // namespace

ZipReader::ZipReader(Bytes archive) : bytes_(std::move(archive)) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_buffer_create(bytes_.data(), bytes_.size(), 0, &error);
  zip_t* opened = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (opened == nullptr) {
    zip_source_free(source);
    fail("the zip archive is damaged or cut short: {}", cause);
  }
  archive_.reset(opened, zip_discard);
  for (zip_int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    if (const char* name = zip_get_name(opened, index, 0)) names_.emplace_back(name);
  }
}

bool ZipReader::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

Bytes ZipReader::read(const std::string& name) const {
  zip_stat_t entry;
  require(zip_stat(archive_.get(), name.c_str(), 0, &entry) == 0, "the archive has no entry {}",
          in_quotes(name));
  try {
    return read_entry(archive_.get(), entry.index,
                      std::min<std::size_t>(entry.size, bytes_.size()));
  } catch (const Error& error) {
    fail("the entry {} is damaged: {}", in_quotes(name), error.what());
  }
}

std::vector<ArchiveEntry> read_zip(const std::filesystem::path& path) {
  const Archive archive = open_archive(path, ZIP_RDONLY, "read");
  std::vector<ArchiveEntry> entries;
  try {
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
      const char* name = zip_get_name(archive.get(), index, 0);
      if (name == nullptr) fail("{}", zip_strerror(archive.get()));
      entries.push_back({name, read_entry(archive.get(), index)});
    }
  } catch (const Error& error) {
    fail("cannot read {}: {}", in_quotes(path.string()), error.what());
  }
  return entries;
}

void write_zip(const std::filesystem::path& path, const std::vector<ArchiveEntry>& entries) {
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE, "write");
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    fail("cannot write {}: {}", in_quotes(path.string()), zip_strerror(archive.get()));
  };
  for (const auto& [name, contents] : entries) {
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
