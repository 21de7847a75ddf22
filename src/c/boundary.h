#pragma once

#include <exception>
#include <span>
#include <string>
#include <string_view>

#include "offramp/c.h"
#include "offramp/report.h"
#include "support/error.h"

// What every function of the C API does with its arguments, its results and its exceptions.

namespace offramp::c {

/// The caller broke a rule of c.h.
struct InvalidArgument : Error {
  using Error::Error;
};

struct Failure {
  OfframpStatus status = OFFRAMP_FAILED;
  const char* message = nullptr;  ///< It lasts as long as the exception.
};

Failure failure_of(const std::exception_ptr& exception) noexcept;

/// Gives the caller the exception that is being handled.
OfframpStatus pass_on_failure(char** error) noexcept;

template <class Work>
OfframpStatus guarded(char** error, const Work& work) noexcept {
  if (error != nullptr) *error = nullptr;
  try {
    work();
    return OFFRAMP_OK;
  } catch (...) {
    return pass_on_failure(error);
  }
}

template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail<InvalidArgument>("{} is null", name);
  return *pointer;
}

inline std::string given_text(const char* text, std::string_view name) {
  return &given(text, name);
}

template <class T>
std::span<const T> given_array(const T* items, std::size_t count, std::string_view name) {
  if (count == 0) return {};
  return {&given(items, name), count};
}

/// As `guarded`, for work whose value goes to `*result`. That is zero if it fails.
template <class T, class Work>
OfframpStatus guarded(T* result, char** error, const Work& work) noexcept {
  return guarded(error, [&] {
    given(result, "the place for the result") = {};
    *result = work();
  });
}

/// For `offramp_string_release`.
char* new_report(const Report& report, OfframpReportFormat format);

}  // namespace offramp::c
