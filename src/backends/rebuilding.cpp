#include "backends/rebuilding.h"

#include <utility>

#include "support/error.h"
#include "support/log.h"

namespace offramp {
namespace {

thread_local Loading* current = nullptr;

}  // namespace

Loading::Loading(bool may_rebuild)
    : outer_(std::exchange(current, this)), may_rebuild_(may_rebuild) {}
Loading::~Loading() { current = outer_; }

bool Loading::is_under_way() { return current != nullptr; }
bool Loading::forbids_rebuilding() { return current != nullptr && !current->may_rebuild_; }

void announce_rebuild(std::string_view remedy, std::string_view reason) {
  require(!Loading::forbids_rebuilding(), "no_rebuild forbids {}: {}", remedy, reason);
  const std::string message = fmt::format("{}: {}", remedy, reason);
  // Many regions may have one and the same thing to say.
  if (current == nullptr || current->announced_.insert(message).second) {
    log(LogLevel::Warning, "{}", message);
  }
}

}  // namespace offramp
