#include "c/boundary.h"

#include <cstdlib>
#include <cstring>
#include <new>

#include "device/machine.h"

namespace offramp::c {
namespace {

/// The message for which there was no room. It is never freed.
char no_memory[] = "out of memory";

std::string text_of(const Report& report, OfframpReportFormat format) {
  switch (format) {
    case OFFRAMP_REPORT_SUMMARY: return report.summary();
    case OFFRAMP_REPORT_JSON: return report.to_json();
    case OFFRAMP_REPORT_HTML: return report.to_html();
    default: fail<InvalidArgument>("{} is no OfframpReportFormat", format);
  }
}

}  // namespace

Failure failure_of(const std::exception_ptr& exception) noexcept {
  try {
    std::rethrow_exception(exception);
  } catch (const InvalidArgument& error) {
    return {OFFRAMP_INVALID_ARGUMENT, error.what()};
  } catch (const OptionError& error) {
    return {OFFRAMP_INVALID_OPTION, error.what()};
  } catch (const OutOfMemory& error) {
    return {OFFRAMP_OUT_OF_MEMORY, error.what()};
  } catch (const std::bad_alloc&) {
    return {OFFRAMP_OUT_OF_MEMORY, no_memory};
  } catch (const std::exception& error) {
    return {OFFRAMP_FAILED, error.what()};
  } catch (...) {
    return {OFFRAMP_FAILED, "an exception of an unknown type was thrown"};
  }
}

OfframpStatus pass_on_failure(char** error) noexcept {
  const auto [status, message] = failure_of(std::current_exception());
  if (error == nullptr) return status;
  char* copy = strdup(message);
  *error = copy != nullptr ? copy : no_memory;
  return status;
}

char* new_report(const Report& report, OfframpReportFormat format) {
  char* copy = strdup(text_of(report, format).c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

}  // namespace offramp::c

const char* offramp_version() { return OFFRAMP_VERSION; }

void offramp_string_release(char* string) {
  if (string != offramp::c::no_memory) std::free(string);
}
