#include "generation/sequence.h"

#include <algorithm>
#include <cmath>

namespace offramp::generation {

Sequence::Sequence(const Model& model, Request request, std::shared_ptr<Channel> channel)
    : model_(model),
      request_(std::move(request)),
      channel_(std::move(channel)),
      first_draw_(std::ssize(request_.prompt)) {
  extend_prompt();
  if (first_draw_ == request_.max_length) {
    channel_->end();
  } else if (first_draw_ == 1 && !request_.config.forced_first_token.empty()) {
    accept({request_.config.forced_first_token[0]});
    ++first_draw_;
  }
}

void Sequence::extend_prompt() {
  const auto next = request_.prompt.begin() + std::ssize(tokens_);
  tokens_.insert(tokens_.end(), next, std::find(next, request_.prompt.end(), Request::kDetected));
}

std::span<const std::int32_t> Sequence::written() const {
  return tokens().first(std::min(read_, std::ssize(tokens_)));
}

std::int64_t Sequence::count_unread() const {
  const std::int64_t length = std::ssize(tokens_) + unknown_;
  const bool awaits_host = unknown_ > 0 && (is_detecting() || has_new_marks_at(length));
  return awaits_host || length == request_.max_length ? 0 : length - read_;
}

void Sequence::start(std::int32_t seat, Ids pages, Ids cross_pages, std::int64_t skipped) {
  seat_ = seat;
  pages_ = std::move(pages);
  cross_pages_ = std::move(cross_pages);
  read_ = skipped;
}

bool Sequence::feed(Feed& feed, std::int64_t count) {
  const std::int32_t latest =
      drawn_before_in(std::exchange(row_, static_cast<std::int32_t>(feed.count_sequences())));
  const std::int64_t first = std::exchange(read_, read_ + count);
  const bool draws = read_ == std::ssize(tokens_) + unknown_;
  Feed::Draw draw = draws && !is_detecting() ? request_.draw : Feed::Draw();
  draw.seat = seat_;
  draw.mark_row = draws && uses_marks() ? seat_ : static_cast<std::int32_t>(model_.seats);
  draw.counter = read_ - std::ssize(request_.prompt);
  feed.add({unknown_ > 0 ? std::span(&latest, 1) : tokens().subspan(first, count), first, pages_,
            cross_pages_, static_cast<std::int32_t>(request_.cross_length)},
           draw);
  unknown_ += draws ? 1 : 0;
  return draws;
}

bool Sequence::uses_marks() const {
  return is_detecting() || request_.draw.penalty != 1 || request_.ngram_size > 0 ||
         request_.min_length > first_draw_ || !request_.config.suppressed_tokens.empty() ||
         !request_.config.suppressed_first_tokens.empty();
}

// The step itself marks what it draws as seen.
bool Sequence::has_new_marks_at(std::int64_t length) const {
  return uses_marks() &&
         (length <= first_draw_ || length == request_.min_length || request_.ngram_size > 0 ||
          (length == first_draw_ + 1 && !request_.config.suppressed_first_tokens.empty()));
}

std::vector<Mark> Sequence::new_marks() const {
  if (!has_new_marks_at(read_)) return {};
  std::vector<Mark> marks(model_.vocabulary, is_detecting() ? Mark::Banned : Mark::None);
  const auto set = [&](const auto& tokens, Mark mark) {
    for (const std::int64_t token : tokens) {
      if (token >= 0 && token < model_.vocabulary) marks[token] = mark;
    }
  };
  if (is_detecting()) {
    set(request_.config.detected_tokens, Mark::None);
    return marks;
  }
  set(tokens_, Mark::Seen);
  set(request_.config.suppressed_tokens, Mark::Banned);
  if (read_ == first_draw_) set(request_.config.suppressed_first_tokens, Mark::Banned);
  if (read_ < request_.min_length) set(request_.stop_tokens, Mark::Banned);
  if (const std::int64_t head = request_.ngram_size - 1; head >= 0) {
    for (std::int64_t next = head; next < read_; ++next) {
      if (std::ranges::equal(tokens().subspan(next - head, head), tokens().last(head))) {
        marks[tokens_[next]] = Mark::Banned;
      }
    }
  }
  return marks;
}

void Sequence::accept(Token token) {
  unknown_ = std::max<std::int64_t>(unknown_ - 1, 0);
  if (std::isnan(token.log_probability)) {
    return channel_->end(
        fmt::format("the logits after {} tokens are not finite, or all tokens are banned\n"
                    "  hint: if the model overflows in float16, give it the precision bf16 or fp32",
                    tokens_.size()));
  }
  if (is_detecting()) {
    tokens_.push_back(static_cast<std::int32_t>(token.id));
    return extend_prompt();
  }
  const bool is_last = std::ssize(tokens_) + 1 == request_.max_length;
  if (is_last && !request_.config.forced_last_token.empty())
    token = {request_.config.forced_last_token[0]};
  tokens_.push_back(static_cast<std::int32_t>(token.id));
  channel_->send(token);
  if (is_last || std::ranges::count(request_.stop_tokens, token.id) > 0) channel_->end();
}

}  // namespace offramp::generation
