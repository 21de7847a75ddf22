#include "generation/scheduler.h"

#include <algorithm>
#include <ranges>

#include "support/log.h"

namespace offramp::generation {
namespace {

constexpr std::int64_t kFirstCacheTokens = 8192;

/// The rest of a step's budget is left unused if it is less than this share.
constexpr std::int64_t kLeastShare = 8;

}  // namespace

Scheduler::Scheduler(const Model& model, std::optional<std::int64_t> cache_tokens)
    : stepper_(model), pacer_(stepper_.device()), has_states_(model.has_states) {
  const std::int64_t most_tokens = stepper_.max_pages() * kPageLength;
  if (cache_tokens && (*cache_tokens < 1 || *cache_tokens > most_tokens)) {
    fail<OptionError>("cache_tokens is {}, but must lie in 1..{}", *cache_tokens, most_tokens);
  }
  const auto affordable = static_cast<std::int64_t>(stepper_.spare_bytes() / stepper_.page_bytes());
  capacity_ = cache_tokens ? pages_for(*cache_tokens)
                           : std::clamp<std::int64_t>(affordable, 1, stepper_.max_pages());
  const std::int64_t first =
      std::min(pages_for(cache_tokens.value_or(kFirstCacheTokens)), capacity_);
  stepper_.grow_to(first);
  pool_.grow_to(first);
  for (auto seat = static_cast<std::int32_t>(model.seats); seat-- > 0;) free_seats_.push_back(seat);
}

Generator::Usage Scheduler::usage() const {
  return {std::ssize(running_), std::ssize(waiting_), pool_.size() * kPageLength,
          pool_.count_used() * kPageLength, reused_pages_ * kPageLength};
}

// A step that is still queued may write to their pages and seats, but before any later one does.
void Scheduler::retire() {
  std::erase_if(waiting_, [](const auto& sequence) { return sequence->has_ended(); });
  std::erase_if(running_, [&](const Running& running) {
    if (!running.sequence->has_ended()) return false;
    pool_.release(running.lease);
    free_seats_.push_back(running.sequence->seat());
    return true;
  });
}

/// Makes room for all who could have a seat and half as many again, since running requests wait
/// meanwhile. Failing that, it does for the first of them.
bool Scheduler::grow() {
  constexpr std::chrono::seconds kPauseAfterFailure(1);
  if (pool_.size() == capacity_ || (!running_.empty() && Clock::now() < next_growth_)) return false;
  std::int64_t wanted = pool_.count_used();
  const std::int64_t needed = wanted + waiting_.front()->request().all_pages();
  for (const auto& sequence : waiting_ | std::views::take(free_seats_.size())) {
    wanted += sequence->request().all_pages();
  }
  std::string problem;
  for (const std::int64_t pages : {wanted * 3 / 2, needed}) {
    try {
      stepper_.grow_to(std::min(pages, capacity_));
      pool_.grow_to(std::min(pages, capacity_));
      return true;
    } catch (const std::exception& error) {
      problem =
          fmt::format("the cache cannot grow to {} tokens: {}", pages * kPageLength, error.what());
    }
  }
  log(LogLevel::Info, "{}", problem);
  next_growth_ = Clock::now() + kPauseAfterFailure;
  if (running_.empty()) waiting_.front()->channel().end(problem);
  return false;
}

bool Scheduler::admit(Step& step) {
  if (waiting_.empty() || free_seats_.empty()) return false;
  const std::shared_ptr<Sequence> sequence = waiting_.front();
  const Request& request = sequence->request();
  if (!running_.empty() && !request.has_weights_of(running_[0].sequence->request())) return false;
  // The last token must be read, for its logits.
  const auto shareable =
      sequence->tokens().first(request.shares_pages() ? sequence->tokens().size() - 1 : 0);
  std::optional<PagePool::Lease> lease = pool_.lease(request.all_pages(), shareable);
  if (!lease && grow()) lease = pool_.lease(request.all_pages(), shareable);
  if (!lease) return false;

  const auto own_end = lease->pages.begin() + request.own_pages();
  const Ids cross_pages(own_end, lease->pages.end());
  sequence->start(free_seats_.back(), {lease->pages.begin(), own_end}, cross_pages,
                  lease->known * kPageLength);
  reused_pages_ += lease->known;
  running_.push_back({sequence, std::move(*lease)});
  waiting_.pop_front();
  free_seats_.pop_back();
  if (request.weights && running_.size() == 1) stepper_.borrow(*request.weights);
  if (request.source) {
    stepper_.encode(*request.source, slots_in(cross_pages, 0, request.cross_length));
    step.encoded += request.cross_length;
  }
  return true;
}

void Scheduler::feed(Step& step, const Running& running, std::int64_t count) {
  Sequence& sequence = *running.sequence;
  const bool draws = sequence.feed(step.feed, count);
  step.drawing.push_back(draws ? running.sequence : nullptr);
  if (const std::vector<Mark> marks = draws ? sequence.new_marks() : std::vector<Mark>();
      !marks.empty()) {
    stepper_.set_marks(sequence.seat(), marks);
  }
}

bool Scheduler::launch() {
  Step step;
  bool is_streaming = false;
  std::vector<std::size_t> reading;
  for (std::size_t index = 0; index < running_.size(); ++index) {
    const Sequence& sequence = *running_[index].sequence;
    is_streaming = is_streaming || (sequence.is_decoding() && sequence.channel().is_streamed());
    if (sequence.count_unread() == 0) continue;
    sequence.is_decoding() ? feed(step, running_[index], 1) : reading.push_back(index);
  }
  step.decoding = step.feed.count_sequences();

  const std::int64_t budget = pacer_.budget(step.decoding, is_streaming);
  const auto read_prompt = [&](const Running& running) {
    // With states, only the last sequence of a step may have more than one token.
    if (has_states_ && step.feed.count_tokens() > step.feed.count_sequences()) return;
    const std::int64_t room = budget - step.feed.count_tokens();
    if (room > 0) feed(step, running, std::min(running.sequence->count_unread(), room));
  };
  for (const std::size_t index : reading) read_prompt(running_[index]);
  const std::int64_t least = std::max<std::int64_t>((budget - step.decoding) / kLeastShare, 1);
  while (budget - step.work() >= least && admit(step)) read_prompt(running_.back());
  if (step.drawing.empty()) return false;

  step.launched_at = Clock::now();
  stepper_.launch(step.feed);
  launched_.push_back(std::move(step));
  return true;
}

void Scheduler::collect() {
  const std::vector<Token> tokens = stepper_.collect();
  const Step step = std::move(launched_.front());
  launched_.pop_front();
  const Clock::time_point start = std::max(step.launched_at, collected_at_);
  collected_at_ = Clock::now();
  pacer_.note(step.decoding, step.work() - step.decoding,
              std::chrono::duration<double>(collected_at_ - start).count());
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    const std::shared_ptr<Sequence>& sequence = step.drawing[row];
    if (sequence && !sequence->has_ended()) sequence->accept(tokens[row]);
  }
}

// Only later steps may read them, since one kernel may both write a page and attend.
void Scheduler::publish() {
  for (auto& [sequence, lease] : running_) {
    if (sequence->request().shares_pages() && !has_states_)
      pool_.publish(lease, sequence->written());
  }
}

void Scheduler::advance() {
  try {
    retire();
    // A GPU has its next step before the host waits for the present one.
    const std::size_t most = stepper_.device() == Device::Gpu ? Stepper::kMaxSteps : 1;
    if ((!launch() && !launched_.empty()) || launched_.size() == most) collect();
    publish();
  } catch (const std::exception& error) {
    for (const Running& running : running_) running.sequence->channel().end(error.what());
    stepper_.abandon();
    launched_.clear();
    pool_.forget();
  }
  retire();
}

}  // namespace offramp::generation
