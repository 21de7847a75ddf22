#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace offramp {

/// A hash of 128 bits, on XXH3, of a list of fields.
class Digest {
 public:
  Digest();
  Digest(const Digest&) = delete;
  Digest& operator=(const Digest&) = delete;
  ~Digest();

  /// "ab" and then "c" differs from "a" and then "bc".
  Digest& add(std::string_view field);

  /// Adds one field that lies in `parts`, however it is cut. A long one is read by several threads.
  Digest& add_joined(std::span<const std::string_view> parts);

  /// 32 hexadecimal digits.
  std::string text() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace offramp
