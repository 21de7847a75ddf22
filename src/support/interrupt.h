#pragma once

namespace offramp {

/// The user pressed Ctrl-C. It is no std::exception, so that nothing which recovers from a failure
/// takes it for one.
struct Interrupted {};

/// While it lives, `check_interrupt` on this thread throws once SIGINT has arrived. Other threads
/// carry on, and the handler that the process had still runs.
class InterruptWatch {
 public:
  /// Watches nothing if the signal has no handler, since it is then ignored or ends the process.
  InterruptWatch();

  /// For a thread that works for another: shares that thread's watch, which may be null.
  explicit InterruptWatch(const InterruptWatch* shared);

  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  /// The calling thread's, or null.
  static const InterruptWatch* current();

  bool has_fired() const;

 private:
  const InterruptWatch* outer_;
  unsigned signals_before_ = 0;
};

/// Cheap enough to call for every node.
void check_interrupt();

}  // namespace offramp
