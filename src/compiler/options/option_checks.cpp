#include "backends/tensorrt/options.h"
#include "compiler/backends.h"
#include "compiler/dumps.h"
#include "compiler/options/options.h"
#include "compiler/options/profiles.h"
#include "precision/mode.h"

namespace offramp {
namespace {

void validate(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail<OptionError>("{} is {}, but must lie in {}..{}", name, value, least, most);
  }
}

}  // namespace

int parse_target(const std::string& target) {
  const std::string digits =
      target.substr(std::min(target.size(), target.starts_with("sm_") ? 3UL : 2UL));
  const bool is_number = !digits.empty() && digits.size() <= 3 &&
                         digits.find_first_not_of("0123456789") == std::string::npos;
  if (!target.starts_with("sm") || !is_number || std::stoi(digits) < 75) {
    fail<OptionError>("the target is {}, but must be sm75 or later, such as sm89",
                      in_quotes(target));
  }
  return std::stoi(digits);
}

void validate(const Options& options) {
  validate_backend_names(options.backends);
  if (!options.target.empty()) parse_target(options.target);
  validate_profiles(options);
  precision::validate(options);
  if (options.refittable && !options.samples.empty()) {
    fail<OptionError>(
        "refittable cannot go with samples, since what they show depends on the weights");
  }
  tensorrt::validate_builder_settings(options);
  validate_dumps(options);
  validate("min_block_size", options.min_block_size, 1, kMaxExtent);
  validate("threads", options.threads, 0, 1024);
  validate("build_timeout", options.build_timeout, 1, kMaxExtent);
  const std::string& driver = options.tensorrt_driver;
  if (!driver.empty() && driver != "cpp" && driver != "python") {
    fail<OptionError>("tensorrt_driver is {}, but must be cpp or python", in_quotes(driver));
  }
}

}  // namespace offramp
