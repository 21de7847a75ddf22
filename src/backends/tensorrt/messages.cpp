#include "backends/tensorrt/messages.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "device/machine.h"
#include "support/error.h"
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

// How TensorRT, CUDA and their allocators say that the GPU's memory does not suffice.
constexpr std::array kShortages = {"out of memory",
                                   "Out of memory",
                                   "OutOfMemory",
                                   "OUT_OF_MEMORY",
                                   "could not be allocated",
                                   "Device memory is insufficient",
                                   "insufficient memory",
                                   "cudaErrorMemoryAllocation"};

bool says_any(std::string_view message, std::span<const char* const> phrases) {
  return std::ranges::any_of(
      phrases, [&](const char* phrase) { return message.find(phrase) != std::string_view::npos; });
}

/// Whether it lacks room even to load a kernel.
bool is_full(Gpu& gpu) {
  constexpr std::size_t kLittle = 32 << 20;
  try {
    return gpu.free_memory() < kLittle;
  } catch (const Error& error) {
    return dynamic_cast<const OutOfMemory*>(&error) != nullptr;
  }
}

struct Errors {
  std::mutex mutex;
  std::vector<std::string> messages;
  std::string shortage;  // The latest message of one, which may be only a warning.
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
  if (severity == kWarning && !says_any(message, kExpectedWarnings)) level = LogLevel::Warning;
  log(level, "tensorrt: {}", message);
  if (severity > kWarning) return;

  std::string line(message.substr(0, kMaxLength));
  std::ranges::replace(line, '\n', ' ');
  const std::scoped_lock lock(errors().mutex);
  if (severity <= kError && errors().messages.size() < kMaxErrors)
    errors().messages.push_back(line);
  if (says_any(line, kShortages)) errors().shortage = std::move(line);
}

std::string take_errors() {
  const std::scoped_lock lock(errors().mutex);
  std::vector<std::string> messages = std::exchange(errors().messages, {});
  const std::string shortage = std::exchange(errors().shortage, {});
  if (!shortage.empty() && std::ranges::count(messages, shortage) == 0)
    messages.push_back(shortage);
  return messages.empty() ? "TensorRT gave no reason" : fmt::to_string(fmt::join(messages, "; "));
}

bool take_shortage() {
  const std::scoped_lock lock(errors().mutex);
  return !std::exchange(errors().shortage, {}).empty();
}

void throw_if_out_of_memory(const Error& error, Gpu* gpu) {
  if (dynamic_cast<const OutOfMemory*>(&error) != nullptr) throw OutOfMemory(error.what());
  if (says_any(error.what(), kShortages) || (gpu != nullptr && is_full(*gpu))) {
    fail<OutOfMemory>("out of GPU memory: {}", error.what());
  }
}

}  // namespace offramp::tensorrt
