#include "backends/tensorrt/messages.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "support/log.h"

namespace offramp::tensorrt {
namespace {

constexpr int kError = 1;
constexpr int kWarning = 2;
constexpr std::size_t kMaxErrors = 3;
constexpr std::size_t kMaxLength = 400;

struct Errors {
  std::mutex mutex;
  std::vector<std::string> messages;
};

// Not per thread: TensorRT reports from threads of its own.
Errors& errors() {
  static Errors& kept = *new Errors;
  return kept;
}

}  // namespace

void receive_message(int severity, std::string_view message) {
  // An error reaches the user as an exception or a reason, so it is not shown by default twice.
  LogLevel level = severity <= kError ? LogLevel::Info : LogLevel::Debug;
  if (severity == kWarning) level = LogLevel::Warning;
  log(level, "tensorrt: {}", message);
  if (severity > kError) return;

  std::string line(message.substr(0, kMaxLength));
  std::ranges::replace(line, '\n', ' ');
  const std::scoped_lock lock(errors().mutex);
  if (errors().messages.size() < kMaxErrors) errors().messages.push_back(std::move(line));
}

std::string take_errors() {
  const std::scoped_lock lock(errors().mutex);
  if (errors().messages.empty()) return "TensorRT gave no reason";
  return fmt::to_string(fmt::join(std::exchange(errors().messages, {}), "; "));
}

}  // namespace offramp::tensorrt
