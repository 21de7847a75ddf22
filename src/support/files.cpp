#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <random>
#include <system_error>

#include "support/error.h"
#include "support/pages.h"
#include "support/parallel.h"

namespace offramp {
namespace {

bool write_all(const Descriptor& file, std::span<const std::string_view> parts) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = write(file.get(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest.remove_prefix(written);
    }
  }
  return true;
}

[[noreturn]] void cannot(std::string_view verb, const std::filesystem::path& path,
                         const std::string& cause) {
  fail("cannot {} {}: {}", verb, in_quotes(path.string()), cause);
}

/// With its size.
std::pair<Descriptor, std::size_t> open_to_read(const std::filesystem::path& path) {
  // O_NONBLOCK keeps a named pipe from holding up the open.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) cannot("read", path, last_system_error());
  if (S_ISDIR(status.st_mode)) cannot("read", path, "it is a folder");
  if (!S_ISREG(status.st_mode)) cannot("read", path, "it is not a regular file");
  return {std::move(file), status.st_size};
}

Bytes read_part(const std::filesystem::path& path, const Descriptor& file, std::size_t offset,
                std::size_t size) {
  constexpr std::size_t kPiece = 2 << 20;  // Two threads should not fault on one huge page.
  const std::shared_ptr<void> memory = allocate_zeros(size);
  char* const start = static_cast<char*>(memory.get());
  const auto pieces = static_cast<std::int64_t>((size + kPiece - 1) / kPiece);
  parallel_for(pieces, kPiece, [&](std::int64_t first, std::int64_t last) {
    const std::size_t end = std::min(last * kPiece, size);
    for (std::size_t at = first * kPiece; at < end;) {
      const ssize_t count =
          pread(file.get(), start + at, end - at, static_cast<off_t>(offset + at));
      if (count == 0) cannot("read", path, "it was cut short while it was being read");
      if (count < 0 && errno != EINTR) cannot("read", path, last_system_error());
      at += std::max<ssize_t>(count, 0);
    }
  });
  return {{start, size}, memory};
}

/// A file with no name, of which a killed writer leaves nothing. Not every file system has them,
/// and naming one takes /proc.
Descriptor open_nameless(const std::filesystem::path& folder) {
  if (access("/proc/self/fd", X_OK) != 0) return Descriptor();
  return Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
}

bool give_name(const Descriptor& file, const std::string& name) {
  const std::string link = fmt::format("/proc/self/fd/{}", file.get());
  return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string last_system_error() { return std::generic_category().message(errno); }

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return extension;
}

Bytes map_file(const std::filesystem::path& path) {
  const auto [file, size] = open_to_read(path);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) cannot("read", path, last_system_error());
  return {{static_cast<const char*>(address), size},
          std::shared_ptr<void>(address, [size = size](void* start) { munmap(start, size); })};
}

Bytes read_file(const std::filesystem::path& path) {
  const auto [file, size] = open_to_read(path);
  return read_part(path, file, 0, size);
}

Bytes read_file(const std::filesystem::path& path, std::size_t offset, std::size_t size) {
  return read_part(path, open_to_read(path).first, offset, size);
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  // A rename would replace /dev/null or a pipe, not write to it.
  if (fs::is_other(path, ignored)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.get() < 0 || !write_all(file, parts)) cannot("write", path, last_system_error());
    return;
  }
  const fs::path resolved = fs::canonical(path, ignored);
  replace_file(resolved.empty() ? path : resolved, parts, Durability::Synced);
}

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> parts,
                  Durability durability) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const std::string draft = fmt::format("{}.{:08x}.part", path.string(), std::random_device()());
  Descriptor file = open_nameless(folder);
  const bool is_nameless = file.get() >= 0;
  if (!is_nameless) {
    file = Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  if (file.get() < 0) cannot("write", path, last_system_error());
  flock(file.get(), LOCK_EX | LOCK_NB);  // Shows that its writer lives.
  if (struct stat old = {}; stat(path.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);

  const bool is_synced = durability == Durability::Synced;
  if (!write_all(file, parts) || (is_synced && fsync(file.get()) != 0) ||
      (is_nameless && !give_name(file, draft)) || rename(draft.c_str(), path.c_str()) != 0) {
    const std::string cause = last_system_error();
    unlink(draft.c_str());
    cannot("write", path, cause);
  }
  if (is_synced) fsync(Descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC)).get());
}

bool is_abandoned_draft(const std::filesystem::path& path) {
  if (path.extension() != ".part") return false;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  return file.get() >= 0 && flock(file.get(), LOCK_SH | LOCK_NB) == 0;
}

}  // namespace offramp
