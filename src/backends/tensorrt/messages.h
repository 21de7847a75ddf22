#pragma once

#include <string>
#include <string_view>

#include "offramp/error.h"

// Both drivers' loggers end here. It lives as long as the process.

namespace offramp::tensorrt {

/// Takes a message from TensorRT, on any thread. `severity` is that of `ILogger::Severity`.
void receive_message(int severity, std::string_view message);

/// Returns and forgets the errors that TensorRT has reported, for the call that then failed.
std::string take_errors();

/// Throws OutOfMemory if that is what `error` is, or what TensorRT's words in it say.
void throw_if_out_of_memory(const Error& error);

}  // namespace offramp::tensorrt
