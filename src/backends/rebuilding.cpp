#include "backends/rebuilding.h"

#include <utility>

#include "support/error.h"
#include "support/log.h"

namespace offramp {
namespace {

thread_local bool is_banned = false;

}  // namespace

RebuildBan::RebuildBan(bool is_forbidden) : previous_(std::exchange(is_banned, is_forbidden)) {}
RebuildBan::~RebuildBan() { is_banned = previous_; }

void announce_rebuild(std::string_view remedy, std::string_view reason) {
  require(!is_banned, "no_rebuild forbids {}: {}", remedy, reason);
  log(LogLevel::Warning, "{}: {}", remedy, reason);
}

}  // namespace offramp
