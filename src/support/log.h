#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "offramp/log.h"
#include "support/format.h"

namespace offramp {

using LogSink = std::function<void(LogLevel, std::string_view)>;

LogLevel log_level();

/// Reads "debug", "info", "warning" or "error".
LogLevel parse_log_level(std::string_view name);

/// Sends messages to `sink` in place of stderr. A null sink restores stderr.
void set_log_sink(LogSink sink);

void write_log(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> message, Args&&... args) {
  if (level >= log_level()) write_log(level, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace offramp
