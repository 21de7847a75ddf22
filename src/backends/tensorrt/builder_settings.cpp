#include "backends/tensorrt/builder_settings.h"

#include <algorithm>

#include "backends/backend.h"
#include "support/log.h"

namespace offramp::tensorrt {

std::string options_behind(const BuilderSettings& settings) {
  std::vector<std::string_view> options;
  for (const BuilderSetting& setting : settings) {
    if (std::ranges::count(options, setting.option) == 0) options.emplace_back(setting.option);
  }
  return fmt::to_string(fmt::join(options, ", "));
}

void expect_held(const BuilderSettings& settings, std::span<const std::int64_t> held) {
  invariant(held.size() == settings.size(), "a driver reads back every setting");
  for (std::size_t index = 0; index < settings.size(); ++index) {
    const auto& [option, name, value] = settings[index];
    log(LogLevel::Debug, "the builder's {} is {}", name, held[index]);
    if (held[index] != value) {
      fail<Unavailable>("the builder does not take {}: its {} stays {}", option, name, held[index]);
    }
  }
}

}  // namespace offramp::tensorrt
