#include "backends/compile_context.h"

#include <mutex>
#include <set>

#include "support/error.h"
#include "support/log.h"

namespace offramp {

/// Many regions may have one and the same thing to say.
struct CompileContext::Announced {
  bool is_new(const std::string& message) {
    const std::scoped_lock lock(mutex);
    return messages.insert(message).second;
  }

  std::mutex mutex;
  std::set<std::string> messages;
};

CompileContext CompileContext::for_loading(bool may_build) {
  CompileContext context;
  context.may_build_ = may_build;
  context.announced_ = std::make_shared<Announced>();
  return context;
}

void CompileContext::announce_rebuild(std::string_view remedy, std::string_view reason) const {
  require(may_build_, "no_rebuild forbids {}: {}", remedy, reason);
  const std::string message = fmt::format("{}: {}", remedy, reason);
  if (!is_loading() || announced_->is_new(message)) log(LogLevel::Warning, "{}", message);
}

}  // namespace offramp
