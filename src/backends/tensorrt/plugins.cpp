#include "backends/tensorrt/plugins.h"

#include <dlfcn.h>

#include <mutex>
#include <set>

#include "backends/tensorrt/messages.h"
#include "support/error.h"
#include "support/log.h"

namespace offramp::tensorrt {
namespace {

bool is_new(void* library) {
  static std::mutex mutex;
  static std::set<void*>& seen = *new std::set<void*>;
  const std::scoped_lock lock(mutex);
  return seen.insert(library).second;
}

}  // namespace

void load_plugins(Driver& driver, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    // That is all for a library that registers its plugins as it is loaded.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail<OptionError>("plugins: cannot load {}", dlerror());
    const bool waits_to_be_asked = dlsym(library, "setLoggerFinder") != nullptr;
    // One that does both is refused here, with its plugins in place.
    if (is_new(library) && waits_to_be_asked && !driver.register_plugins(path)) {
      log(LogLevel::Warning, "TensorRT did not take the plugins that {} lists: {}", in_quotes(path),
          take_errors());
    }
  }
}

}  // namespace offramp::tensorrt
