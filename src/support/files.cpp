#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <random>
#include <system_error>

#include "support/error.h"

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
  // O_NONBLOCK keeps a named pipe from holding up the open.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) cannot("read", path, last_system_error());
  if (S_ISDIR(status.st_mode)) cannot("read", path, "it is a folder");
  if (!S_ISREG(status.st_mode)) cannot("read", path, "it is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) cannot("read", path, last_system_error());
  return {{static_cast<const char*>(address), size},
          std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); })};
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
  const fs::path& target = resolved.empty() ? path : resolved;
  const std::string draft = fmt::format("{}.{:08x}.part", target.string(), std::random_device()());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) cannot("write", path, last_system_error());
  if (!write_all(file, parts) || fsync(file.get()) != 0 ||
      rename(draft.c_str(), target.c_str()) != 0) {
    const std::string cause = last_system_error();
    unlink(draft.c_str());
    cannot("write", path, cause);
  }
}

}  // namespace offramp
