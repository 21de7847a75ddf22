#pragma once

#include <cstddef>

namespace offramp {

/// While it lives, counts the memory that folding constants takes on this thread.
///
/// It keeps a small model from asking for any amount. It also lets a pass work in rounds, since a
/// pass holds the old weights until it ends, and so must not make all the new ones at once.
class FoldingMeter {
 public:
  explicit FoldingMeter(std::size_t model_bytes);
  FoldingMeter(const FoldingMeter&) = delete;
  FoldingMeter& operator=(const FoldingMeter&) = delete;
  ~FoldingMeter();

  /// Call it before allocating. Fails once the total is out of all proportion to the model.
  static void charge(std::size_t bytes);

  /// Whether this round has made enough, so that the caller must leave its node to the next.
  static bool defers();

  /// `held_bytes` is the size of the constants that the round starts from.
  void start_round(std::size_t held_bytes);
  bool has_deferred() const { return has_deferred_; }

 private:
  FoldingMeter* outer_;
  std::size_t limit_;
  std::size_t spent_ = 0;
  std::size_t round_end_;
  bool has_deferred_ = false;
};

}  // namespace offramp
