#pragma once

namespace offramp {

enum class LogLevel { Debug, Info, Warning, Error };

/// Sets the least severe level written to stderr, for TensorRT's messages too.
/// The default is the value of `OFFRAMP_LOG`, or else `Warning`.
void set_log_level(LogLevel level);

}  // namespace offramp
