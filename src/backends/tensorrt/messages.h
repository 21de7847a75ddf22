#pragma once

#include <string>
#include <string_view>

#include "device/gpu.h"
#include "offramp/error.h"

// Both drivers' loggers end here. It lives as long as the process.

namespace offramp::tensorrt {

/// Takes a message from TensorRT, on any thread. `severity` is that of `ILogger::Severity`.
void receive_message(int severity, std::string_view message);

/// Returns and forgets the errors that TensorRT has reported, for the call that then failed.
std::string take_errors();

/// Returns and forgets whether TensorRT has warned that it was short of GPU memory.
bool take_shortage();

/// Throws OutOfMemory if that is what `error` is, or what TensorRT's words in it say. Some of its
/// failures name no cause, so it is enough that `gpu`, if one is given, is full.
void throw_if_out_of_memory(const Error& error, Gpu* gpu = nullptr);

}  // namespace offramp::tensorrt
