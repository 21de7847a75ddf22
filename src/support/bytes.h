#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace offramp {

/// Immutable bytes that keep their storage alive.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::string_view view, std::shared_ptr<const void> owner)
      : view_(view), owner_(std::move(owner)) {}
  explicit Bytes(std::string text) {
    auto stored = std::make_shared<const std::string>(std::move(text));
    view_ = *stored;
    owner_ = std::move(stored);
  }

  std::string_view view() const { return view_; }
  const char* data() const { return view_.data(); }
  std::size_t size() const { return view_.size(); }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  Bytes slice(std::size_t offset, std::size_t size) const {
    return {view_.substr(offset, size), owner_};
  }

 private:
  std::string_view view_;
  std::shared_ptr<const void> owner_;
};

/// XXH3, 64 bits.
std::uint64_t hash_bytes(std::string_view bytes);

}  // namespace offramp
