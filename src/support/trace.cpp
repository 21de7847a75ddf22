#include "support/trace.h"

#include <mutex>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define OFFRAMP_HAS_NVTX
#endif

namespace offramp {

#ifdef OFFRAMP_HAS_NVTX
TraceRange::TraceRange(const char* name) {
  // Left to its first use, NVTX would fill its table of functions while other threads read it.
  static std::once_flag starting;
  std::call_once(starting, nvtxInitialize, nullptr);
  nvtxRangePushA(name);
}

TraceRange::~TraceRange() { nvtxRangePop(); }
#else
TraceRange::TraceRange(const char* /*name*/) {}
TraceRange::~TraceRange() = default;
#endif

}  // namespace offramp
