#include "backends/tensorrt/messages.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>
#include <vector>

#include "device/machine.h"
#include "support/log.h"

namespace offramp::tensorrt {
namespace {

constexpr int kError = 1;
constexpr int kWarning = 2;
constexpr std::size_t kMaxErrors = 3;
constexpr std::size_t kMaxLength = 400;

// Warnings about what we do on purpose: an input that only carries a size, two drivers in one
// process, whose loggers both lead here, and running on whichever stream the caller is on.
constexpr std::array kExpectedWarnings = {"is unused or used only at compile-time",
                                          "differs from one already registered",
                                          "Using default stream"};

bool is_expected(std::string_view warning) {
  return std::ranges::any_of(kExpectedWarnings, [&](const char* part) {
    return warning.find(part) != std::string_view::npos;
  });
}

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
  if (severity == kWarning && !is_expected(message)) level = LogLevel::Warning;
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

void throw_if_out_of_memory(const Error& error) {
  const std::string_view message = error.what();
  const auto is_said = [&](const char* words) { return message.find(words) != message.npos; };
  if (dynamic_cast<const OutOfMemory*>(&error) != nullptr ||
      std::ranges::any_of(std::array{"out of memory", "OutOfMemory", "OUT_OF_MEMORY"}, is_said)) {
    throw OutOfMemory(error.what());
  }
}

}  // namespace offramp::tensorrt
