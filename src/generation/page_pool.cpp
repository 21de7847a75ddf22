#include "generation/page_pool.h"

#include <ranges>

#include "generation/decoder/decoder.h"

namespace offramp::generation {
namespace {

/// Of the page that follows the lease's known ones. It holds the tokens themselves, and no hash of
/// them, so two prefixes are never taken for one.
std::string next_key(const PagePool::Lease& lease, std::span<const std::int32_t> tokens) {
  const auto own = tokens.subspan(lease.known * kPageLength, kPageLength);
  return std::to_string(lease.prefix) + ' ' +
         std::string(reinterpret_cast<const char*>(own.data()), own.size_bytes());
}

}  // namespace

void PagePool::grow_to(std::int64_t count) {
  const auto first_used_before = idle_.begin();
  while (size() < count) {
    pages_.push_back({.place = idle_.insert(first_used_before, static_cast<std::int32_t>(size()))});
  }
}

void PagePool::take(Lease& lease, std::int32_t page) {
  if (pages_[page].users++ == 0) idle_.erase(pages_[page].place);
  lease.pages.push_back(page);
}

void PagePool::hide(Page& page) { by_key_.erase(std::exchange(page.key, {})); }

std::optional<PagePool::Lease> PagePool::lease(std::int64_t count,
                                               std::span<const std::int32_t> tokens) {
  Lease lease;
  for (; lease.known < std::ssize(tokens) / kPageLength; ++lease.known) {
    const auto found = by_key_.find(next_key(lease, tokens));
    if (found == by_key_.end()) break;
    take(lease, found->second);
    lease.prefix = pages_[found->second].prefix;
  }
  if (count - lease.known > std::ssize(idle_)) {
    release(lease);
    return std::nullopt;
  }
  while (std::ssize(lease.pages) < count) {
    hide(pages_[idle_.front()]);
    take(lease, idle_.front());
  }
  return lease;
}

void PagePool::publish(Lease& lease, std::span<const std::int32_t> written) {
  for (; lease.known < std::ssize(written) / kPageLength; ++lease.known) {
    // Another sequence may have computed the same meanwhile.
    const auto [entry, is_new] =
        by_key_.emplace(next_key(lease, written), lease.pages[lease.known]);
    Page& page = pages_[entry->second];
    if (is_new) {
      page.key = entry->first;
      page.prefix = ++last_prefix_;
    }
    lease.prefix = page.prefix;
  }
}

// The end of a sequence goes first, since more others share its start.
void PagePool::release(const Lease& lease) {
  for (const std::int32_t number : std::views::reverse(lease.pages)) {
    Page& page = pages_[number];
    if (--page.users > 0) continue;
    page.place = idle_.insert(page.key.empty() ? idle_.begin() : idle_.end(), number);
  }
}

void PagePool::forget() {
  for (Page& page : pages_) hide(page);
}

}  // namespace offramp::generation
