#include "backends/tensorrt/renewal.h"

#include <algorithm>

#include "support/log.h"
#include "support/stopwatch.h"

namespace offramp::tensorrt {
namespace {

// What replacing contexts may add to a change of shape, on average.
constexpr double kMillisecondsPerChange = 0.1;

}  // namespace

void Renewal::before_new_shapes(const Settings& settings, Stream stream,
                                const std::function<void()>& replace) {
  if (!settings.driver->info().is_rtx || changes_left_-- > 0) return;
  find_gpu(settings.device)->synchronize(stream);
  const double milliseconds = milliseconds_for(replace);
  log(LogLevel::Debug, "replaced an execution context in {:.1f} ms", milliseconds);
  changes_left_ =
      std::max(kMinChanges, static_cast<std::int64_t>(milliseconds / kMillisecondsPerChange));
}

}  // namespace offramp::tensorrt
