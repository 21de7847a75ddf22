#pragma once

#include <memory>

#include "backends/functions/functions.h"
#include "offramp/options.h"
#include "runtime/executor.h"

namespace offramp {

/// Tells an overflow of a lower precision from an infinity or NaN that is the model's own, by
/// running the same call in float32. That is compiled when it is first needed. A copy has its own.
class Fp32Twin {
 public:
  Fp32Twin(const Options& options, functions::Functions functions);

  /// Whether float32 is finite where `outputs`, or the plan's checks, are not. `inputs` has the
  /// states too.
  bool operator()(const std::shared_ptr<const Plan>& plan, const NamedTensors& inputs,
                  const NamedTensors& outputs);

 private:
  Options options_;
  functions::Functions functions_;
  std::weak_ptr<const Plan> original_;
  std::shared_ptr<Executor> twin_;
};

}  // namespace offramp
