#pragma once

#include <set>
#include <string>
#include <string_view>

namespace offramp {

/// While it lives, the calling thread loads a saved program, so that to build anything is news.
class Loading {
 public:
  explicit Loading(bool may_rebuild);
  Loading(const Loading&) = delete;
  Loading& operator=(const Loading&) = delete;
  ~Loading();

  static bool is_under_way();
  static bool forbids_rebuilding();

 private:
  friend void announce_rebuild(std::string_view remedy, std::string_view reason);

  Loading* outer_;
  bool may_rebuild_;
  std::set<std::string> announced_;
};

/// Comes before any `remedy`, such as "building an engine again", for a saved program that cannot
/// be used here as it is. It warns, or fails if that is forbidden.
void announce_rebuild(std::string_view remedy, std::string_view reason);

}  // namespace offramp
