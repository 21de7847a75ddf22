#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "runtime/plan.h"
#include "support/fork.h"

namespace offramp {

/// Where executors find the plan that a refit has made. Any thread may use it.
class LatestPlan {
 public:
  /// Cheap enough for every call.
  bool is(const Plan* plan) const { return address_.load() == plan; }

  std::shared_ptr<const Plan> get() const {
    const std::scoped_lock lock(mutex_);
    return plan_;
  }

  /// Returns the one before, so that the caller decides under which locks it is destroyed.
  std::shared_ptr<const Plan> exchange(std::shared_ptr<const Plan> plan) {
    const std::scoped_lock lock(mutex_);
    address_ = plan.get();
    return std::exchange(plan_, std::move(plan));
  }

 private:
  mutable ForkSafeMutex mutex_;
  std::shared_ptr<const Plan> plan_;
  std::atomic<const Plan*> address_ = nullptr;
};

}  // namespace offramp
