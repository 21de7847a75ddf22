#pragma once

#include <memory>
#include <vector>

#include "device/settlement.h"
#include "runtime/status.h"
#include "runtime/work_queue.h"

namespace offramp {

/// Carries the verdicts of one executor's calls to their callers. A call that waits reads its own.
/// Any other ends in a Settlement, which leaves a fault in the caller's Status.
class Verdicts {
 public:
  using Repairs = std::vector<Settlement::Repair>;

  explicit Verdicts(WorkQueue& queue) : queue_(queue) {}

  /// Takes what calls of the plan will need, which a capture could not.
  void prepare(const Plan& plan);

  /// Loads the settlement's kernel, which the driver compiles, and takes the mapped memory.
  void warm_up(const Plan& plan);

  /// The faults of later calls go there.
  void switch_caller(std::shared_ptr<Status> status);

  /// Waits for the caller's calls, and fails if one had a fault.
  void wait();

  /// Fails if one that is done had a fault. The calls after this may change the state again.
  void raise_earlier();

  /// Ends a call that does not wait, so that `wait` finds it.
  void leave();

  /// For a call that does not wait. The repairs are made if it, or one before it, has a fault.
  void settle(const Plan& plan, const Tensor& verdict, Repairs repairs);

  /// Does the same work, and tells nobody.
  void settle_unheard(const Tensor& verdict);

  /// For any other call, or a verdict on the host. Once the call's work is done, `take` gives it.
  void read(const Tensor& verdict);
  std::int32_t take();

  /// What the settlements in a caller's CUDA graph write.
  std::shared_ptr<const void> memory() const;

 private:
  void queue(Settlement settlement);
  void clear_stop();

  WorkQueue& queue_;
  std::shared_ptr<Status> status_ = std::make_shared<Status>();
  bool has_settled_ = false;
  std::int32_t found_on_host_ = 0;
  MappedWord present_;
  MappedWord unheard_;
  Tensor stop_;  // These two are as in a Settlement.
  MappedWord stop_for_host_;
};

/// What makes NaN of a tensor, if its type has one.
std::optional<Settlement::Repair> spoiling(const Tensor& tensor);

}  // namespace offramp
