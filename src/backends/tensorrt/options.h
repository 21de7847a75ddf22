#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/tensorrt/tensorrt.h"
#include "offramp/options.h"
#include "offramp/report.h"

// What the options mean for TensorRT. One that only it can honour asks for it: there is then no
// contest, and a program that would not use it is refused.

namespace offramp::tensorrt {

/// The names of the options that are set and ask for TensorRT.
std::vector<std::string> builder_settings_in(const Options& options);

/// Throws OptionError on a value that no TensorRT takes.
void validate_builder_settings(const Options& options);

/// With no driver unless `needs_driver`. Throws Unavailable if the TensorRT here cannot do what is
/// asked.
Settings find_settings(const Options& options, int capability, bool needs_driver);

/// What that gives for this driver, which may be null.
Settings settings_with(const Options& options, std::shared_ptr<Driver> driver, int capability);

/// These throw OptionError if the options ask for TensorRT and it has no part in the program.
void expect_available(const Options& options, std::span<const Report::Unavailable> missing);
void expect_used(const Options& options, const Report& report);

}  // namespace offramp::tensorrt
