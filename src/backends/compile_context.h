#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "backends/profile.h"

namespace offramp {

/// What the compiler tells every back end about the occasion. It is cheap to copy.
class CompileContext {
 public:
  /// For a saved program, where to build anything is news.
  static CompileContext for_loading(bool may_build);

  bool is_loading() const { return announced_ != nullptr; }

  /// Whether anything may be built or timed, now or in a later call.
  bool may_build() const { return may_build_; }

  /// Comes before any `remedy`, such as "building an engine again", for a saved program that cannot
  /// be used here as it is. It warns, or fails if that is forbidden.
  void announce_rebuild(std::string_view remedy, std::string_view reason) const;

  /// The sizes to prepare for, as `first_builds` takes them. Empty for the graph's own ranges.
  std::vector<Profile> profiles;

  /// Whether the result is only to be timed, and so is never saved or refitted.
  bool is_rehearsal = false;

 private:
  struct Announced;

  bool may_build_ = true;
  std::shared_ptr<Announced> announced_;
};

}  // namespace offramp
