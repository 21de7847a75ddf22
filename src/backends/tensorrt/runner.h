#pragma once

#include "backends/tensorrt/engine_set.h"
#include "backends/tensorrt/renewal.h"

namespace offramp::tensorrt {

/// One caller's execution context, on whichever engine serves the sizes of the call.
class EngineRunner final : public Runner {
 public:
  explicit EngineRunner(EngineSet& engines) : engines_(engines) {}

  void run(Frame& frame) override;
  bool can_capture(Stream stream) override;
  std::vector<LayerTime> profile(Frame& frame) override;

 private:
  /// Returns whether there was anything to compute.
  bool enqueue_engine(Frame& frame, bool is_profiled);

  Execution& execution() const { return *executions_.at(choice_); }

  EngineSet& engines_;
  std::map<EngineSet::Choice, std::unique_ptr<Execution>> executions_;
  Renewal renewal_;
  EngineSet::Choice choice_ = {};
  std::optional<Bindings> prepared_for_;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace offramp::tensorrt
