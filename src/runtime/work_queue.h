#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "device/gpu.h"
#include "runtime/keeping.h"
#include "support/replacing.h"

namespace offramp {

/// One executor's stream, and what it has there that nobody has waited for.
class WorkQueue {
 public:
  /// All that a call queued, if the next can queue the same and need do nothing else.
  using Script = std::optional<std::vector<Gpu::Replay>>;

  /// If `gpu` is null, the machine's `device` is looked for when it is needed. Without a `stream`
  /// of the caller's, it makes its own.
  WorkQueue(Gpu* gpu, int device, std::optional<Stream> stream)
      : gpu_(gpu), device_(device), stream_(stream) {}

  Gpu& gpu();
  Stream stream() { return stream_ ? *stream_ : own_stream(); }
  Stream own_stream();
  bool is_on_callers_stream() const { return stream_.has_value(); }

  /// Moves to another stream, or to its own, once the work on the present one is done.
  void switch_stream(std::optional<Stream> stream);

  /// As `Gpu::join_capture`.
  std::shared_ptr<void> join_capture();

  /// Calls `work` with the stream, now and at each replay of the script.
  template <class Work>
  void add(Work work) {
    has_work_ = true;
    work(stream());
    if (script_) script_->emplace_back(std::move(work));
  }

  /// Comes before work that is queued by other means. `again` then queues the same, or is null.
  void expect_work() { has_work_ = true; }
  void note_replay(const Gpu::Replay& again);

  /// Between any two memories. The host may read `to` after `finish_copies`.
  void copy(const Tensor& from, const Tensor& to);
  void finish_copies();

  /// Likewise, but the host may write `from` again at once, even if it is pinned.
  void copy_at_once(const Tensor& from, const Tensor& to);

  /// Sets every element of a tensor in any memory to one that is on the host.
  void fill(const Tensor& to, const Tensor& element);

  /// Keeps something alive until the work so far is done, and `release_kept` is then called.
  void keep(std::shared_ptr<const void> kept) { kept_.add(std::move(kept), stream(), gpu()); }
  void release_kept() { kept_.release_done(); }

  /// Ends a call that does not wait. Returns whether it has queued anything.
  bool leave();
  bool has_left_work() const { return has_left_work_; }

  /// Waits if the present call has queued anything.
  void finish_call();

  /// Waits if any call has.
  void finish_all();

  /// Likewise, while the stream is being captured, and so cannot be waited for.
  void finish_before_capture();

  /// Does `work` on another stream, which the caller sees to, and with no script.
  template <class Work>
  void divert(Stream stream, const Work& work) {
    const Replacing diverted(stream_, std::optional(stream));
    const Replacing unscripted(script_, Script());
    const Replacing unqueued(has_work_, false);
    const Replacing unleft(has_left_work_, false);
    work();
  }

  void start_script() { script_.emplace(); }
  Script end_script() { return std::exchange(script_, std::nullopt); }

 private:
  Gpu* gpu_;
  int device_;
  std::optional<Stream> stream_;
  std::shared_ptr<void> own_stream_;
  KeptForStream kept_;
  Script script_;
  bool has_work_ = false;
  bool has_left_work_ = false;
  bool host_awaits_copy_ = false;
};

}  // namespace offramp
