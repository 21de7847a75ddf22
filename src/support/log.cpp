#include "support/log.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "support/error.h"
#include "support/fork.h"
#include "support/printable.h"

namespace offramp {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"debug", "info", "warning", "error"};

struct Log {
  std::atomic<LogLevel> level = LogLevel::Warning;
  ForkSafeMutex mutex;
  LogSink sink;

  Log() {
    const char* name = std::getenv("OFFRAMP_LOG");
    if (name == nullptr || *name == '\0') return;
    try {
      level = parse_log_level(name);
    } catch (const OptionError& error) {
      fmt::print(stderr, "warning: OFFRAMP_LOG: {}\n", error.what());
    }
  }
};

// Never destroyed: TensorRT may log while the process exits.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

}  // namespace

LogLevel log_level() { return the_log().level; }

void set_log_level(LogLevel level) { the_log().level = level; }

LogLevel parse_log_level(std::string_view name) {
  const auto* found = std::ranges::find(kLevelNames, name);
  if (found == kLevelNames.end()) {
    fail<OptionError>("the log level is {}, but must be one of {}", in_quotes(name),
                      fmt::join(kLevelNames, ", "));
  }
  return static_cast<LogLevel>(found - kLevelNames.begin());
}

void set_log_sink(LogSink sink) {
  const std::scoped_lock lock(the_log().mutex);
  the_log().sink = std::move(sink);
}

void write_log(LogLevel level, std::string_view message) {
  if (level < log_level()) return;
  const std::string text = printable(message);
  const std::scoped_lock lock(the_log().mutex);
  if (the_log().sink) {
    the_log().sink(level, text);
    return;
  }
  const std::string line = fmt::format("{}: {}\n", kLevelNames[static_cast<int>(level)], text);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace offramp
