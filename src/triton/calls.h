#pragma once

#include <offramp/c.h>
#include <triton/core/tritonbackend.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

// Triton's C API and Offramp's, with exceptions and owners.

namespace offramp::triton {

struct Failure : std::runtime_error {
  Failure(TRITONSERVER_Error_Code code, const std::string& message)
      : std::runtime_error(message), code(code) {}

  TRITONSERVER_Error_Code code;
};

template <auto Release>
struct Releasing {
  void operator()(auto* handle) const { Release(handle); }
};

template <class T, auto Release>
using Owned = std::unique_ptr<T, Releasing<Release>>;

using TritonError = Owned<TRITONSERVER_Error, TRITONSERVER_ErrorDelete>;

[[noreturn]] inline void refuse(const std::string& message) {
  throw Failure(TRITONSERVER_ERROR_INVALID_ARG, message);
}

inline void check(TRITONSERVER_Error* returned) {
  if (const TritonError error{returned}) {
    throw Failure(TRITONSERVER_ErrorCode(returned), TRITONSERVER_ErrorMessage(returned));
  }
}

inline void check(OfframpStatus status, const char* message) {
  if (status == OFFRAMP_OUT_OF_MEMORY) throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, message);
  if (status != OFFRAMP_OK) refuse(message);
}

/// Calls one of Offramp's functions, with all its arguments but the place for the error.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  char* message = nullptr;
  const OfframpStatus status = function(arguments..., &message);
  const Owned<char, offramp_string_release> owner(message);
  check(status, message);
}

/// What `work` throws, as an error that the caller owns, or else null.
template <class Work>
TRITONSERVER_Error* reported(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    return TRITONSERVER_ErrorNew(failure.code, failure.what());
  } catch (const std::exception& other) {
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, other.what());
  }
}

inline void warn(const std::string& message) {
  const TritonError unheard(
      TRITONSERVER_LogMessage(TRITONSERVER_LOG_WARN, "offramp", 0, message.c_str()));
}

/// For an error that no caller can be told of.
inline void warn_of(TRITONSERVER_Error* returned) {
  if (const TritonError error{returned}) warn(TRITONSERVER_ErrorMessage(returned));
}

}  // namespace offramp::triton
