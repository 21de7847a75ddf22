#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>

#include "generation/pacer.h"
#include "generation/page_pool.h"
#include "generation/sequence.h"
#include "generation/stepper.h"

namespace offramp::generation {

/// Decides what each step does, for one thread. Requests start in the order in which they came,
/// each once there are a seat and all the pages that it can ever need. So one that runs never
/// waits.
class Scheduler {
 public:
  /// The model must outlive it. Without `cache_tokens`, the cache grows with the demand.
  Scheduler(const Model& model, std::optional<std::int64_t> cache_tokens);

  /// The most pages that there can ever be. Any thread may ask.
  std::int64_t capacity() const { return capacity_; }

  void add(std::shared_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }

  bool is_idle() const { return waiting_.empty() && running_.empty() && launched_.empty(); }

  /// Launches a step if it can, and passes on the tokens of an earlier one if that is due. If that
  /// fails, so do the requests that were running.
  void advance();

  Generator::Usage usage() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Running {
    std::shared_ptr<Sequence> sequence;
    PagePool::Lease lease;
  };

  struct Step {
    Feed feed = {};
    std::vector<std::shared_ptr<Sequence>> drawing = {};  // For each row. Null if it is of no use.
    std::int64_t decoding = 0;
    std::int64_t encoded = 0;
    Clock::time_point launched_at = {};

    std::int64_t work() const { return feed.count_tokens() + encoded; }
  };

  void retire();
  bool grow();
  bool admit(Step& step);
  void feed(Step& step, const Running& running, std::int64_t count);
  bool launch();
  void collect();
  void publish();

  Stepper stepper_;
  Pacer pacer_;
  PagePool pool_;
  bool has_states_;
  std::int64_t capacity_ = 0;
  Clock::time_point next_growth_ = {};

  std::deque<std::shared_ptr<Sequence>> waiting_;
  std::vector<Running> running_;
  Ids free_seats_;
  std::deque<Step> launched_;
  Clock::time_point collected_at_ = {};
  std::int64_t reused_pages_ = 0;
};

}  // namespace offramp::generation
