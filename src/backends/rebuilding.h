#pragma once

#include <string_view>

namespace offramp {

/// Makes `announce_rebuild` fail on the calling thread while it lives, if `is_forbidden`.
class RebuildBan {
 public:
  explicit RebuildBan(bool is_forbidden);
  RebuildBan(const RebuildBan&) = delete;
  RebuildBan& operator=(const RebuildBan&) = delete;
  ~RebuildBan();

 private:
  bool previous_;
};

/// Comes before any `remedy`, such as "building an engine again", for what a saved program holds
/// and cannot be used here. It warns, or under a ban fails.
void announce_rebuild(std::string_view remedy, std::string_view reason);

}  // namespace offramp
