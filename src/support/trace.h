#pragma once

#include <string>

namespace offramp {

/// Names what the calling thread does while this lives, as an NVTX range that Nsight shows. With no
/// profiler attached it costs a few nanoseconds.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  explicit TraceRange(const std::string& name) : TraceRange(name.c_str()) {}
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace offramp
