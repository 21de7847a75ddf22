#pragma once

#include <string>
#include <vector>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/backends.h"

// What the options mean for TensorRT. One that only it can honour asks for it: there is then no
// contest, and a program that would not use it is refused.

namespace offramp {

/// The names of the options that are set and ask for TensorRT.
std::vector<std::string> builder_settings_in(const Options& options);

/// Whether the options ask for the first back end, so that no other may take its nodes unasked.
bool insists_on_first(const Options& options);

/// Throws OptionError on a value that no TensorRT takes.
void validate_builder_settings(const Options& options);

/// With no driver unless `needs_driver`. Throws Unavailable if the TensorRT here cannot do what is
/// asked.
tensorrt::Settings tensorrt_settings(const Options& options, int capability, bool needs_driver);

/// What that gives for this driver, which may be null.
tensorrt::Settings tensorrt_settings(const Options& options,
                                     std::shared_ptr<tensorrt::Driver> driver, int capability);

/// These throw OptionError if the options ask for TensorRT and it has no part in the program.
void expect_tensorrt_for(const Options& options, const Lineup& lineup);
void expect_tensorrt_for(const Options& options, const Report& report);

}  // namespace offramp
