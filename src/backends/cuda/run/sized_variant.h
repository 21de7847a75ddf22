#pragma once

#include "backends/cuda/run/site.h"

namespace offramp::cuda {

/// A variant at one set of sizes, with all worked out but its addresses. The GPU must be current.
class SizedVariant {
 public:
  /// Nothing if it needs a library that is missing, or that has no algorithm for these sizes.
  static std::optional<SizedVariant> of(const Variant& variant, const Bindings& sizes,
                                        const LoadedSchedule& loaded);

  /// The quickest that works. It does nothing if the task has nothing to write.
  static SizedVariant best_of(const Task& task, const Bindings& sizes,
                              const LoadedSchedule& loaded);

  std::string_view name() const {
    return variant_ != nullptr ? variant_->name : std::string_view();
  }

  /// Whether all that it queues are launches through `Site::launch`.
  bool can_be_patched() const;

  /// A library allocates for a thread that is new to it, which a capture forbids.
  void prepare_thread() const;

  void enqueue(Site& site);

 private:
  struct SizedLaunch {
    const Launch* launch;
    void* kernel;
    Grid grid;
    std::vector<TileLayout> tiles;
    Dims sizes;
    std::size_t workspace = 0;
  };

  struct SizedLibraryCall {
    const LibraryCall* call;
    std::shared_ptr<const Algorithm> algorithm;
    Dims offsets;
  };

  static void enqueue(SizedLaunch& sized, Site& site);
  static void enqueue(const SizedLibraryCall& sized, Site& site);
  static void enqueue(const RoutineCall* call, Site& site);

  const Variant* variant_ = nullptr;
  std::vector<std::variant<SizedLaunch, SizedLibraryCall, const RoutineCall*>> commands_;
};

}  // namespace offramp::cuda
