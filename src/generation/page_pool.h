#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "generation/feed.h"

namespace offramp::generation {

/// Says which sequences hold which pages of the cache. A full page can be found again by its tokens
/// and all those before them, and keeps its contents until no other page is idle for longer.
class PagePool {
 public:
  /// The pages of one sequence, in order.
  struct Lease {
    Ids pages = {};
    std::int64_t known = 0;    ///< How many of the first were found, or have been published.
    std::uint64_t prefix = 0;  ///< Stands for all the tokens in those.
  };

  std::int64_t size() const { return std::ssize(pages_); }
  std::int64_t count_used() const { return size() - std::ssize(idle_); }

  void grow_to(std::int64_t count);

  /// `count` pages, if so many are to be had. The first are those that hold a start of `tokens`.
  std::optional<Lease> lease(std::int64_t count, std::span<const std::int32_t> tokens);

  /// Lets others find the pages that are full, given that `written` is in them.
  void publish(Lease& lease, std::span<const std::int32_t> written);

  void release(const Lease& lease);

  /// No page can be found any more.
  void forget();

 private:
  struct Page {
    std::int64_t users = 0;
    std::string key = {};                          // Empty unless it can be found.
    std::uint64_t prefix = 0;                      // Never given twice.
    std::list<std::int32_t>::iterator place = {};  // Among the idle, while it has no users.
  };

  void take(Lease& lease, std::int32_t page);
  void hide(Page& page);

  std::deque<Page> pages_;
  std::list<std::int32_t> idle_;  // In the order in which they are given out.
  std::unordered_map<std::string, std::int32_t> by_key_;
  std::uint64_t last_prefix_ = 0;
};

}  // namespace offramp::generation
