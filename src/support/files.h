#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "support/bytes.h"

namespace offramp {

/// An open file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// The message for the current `errno`.
std::string last_system_error();

/// The lower-cased extension with its dot, such as ".onnx".
std::string extension_of(const std::filesystem::path& path);

/// For a look that is soon over: what is written to the file shows in the result, and to read
/// beyond a file that has since been cut short ends the process.
Bytes map_file(const std::filesystem::path& path);

/// A copy, which nothing that happens to the file can change.
Bytes read_file(const std::filesystem::path& path);
Bytes read_file(const std::filesystem::path& path, std::size_t offset, std::size_t size);

/// Writes `parts` end to end. The file appears whole or not at all.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts);

enum class Durability {
  Loose,   ///< A power cut may leave the file damaged.
  Synced,  ///< It is on the disk when the call returns.
};

/// As `write_file`, but a link or a device at `path` is itself replaced.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> parts,
                  Durability durability);

/// Whether this is a NAME.DIGITS.part that a writer of NAME left behind when it died.
bool is_abandoned_draft(const std::filesystem::path& path);

}  // namespace offramp
