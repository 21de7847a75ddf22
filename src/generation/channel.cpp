#include "generation/channel.h"

#include <chrono>
#include <utility>

#include "support/interrupt.h"

namespace offramp::generation {

void Channel::send(const Token& token) {
  {
    const std::scoped_lock lock(mutex_);
    if (has_ended_) return;
    tokens_.push_back(token);
  }
  if (is_streamed_) changed_.notify_all();
}

void Channel::end(std::string error) {
  const std::scoped_lock lock(mutex_);
  if (has_ended_.exchange(true)) return;
  error_ = std::move(error);
  changed_.notify_all();
}

void Channel::close() {
  end();
  const std::scoped_lock lock(mutex_);
  tokens_.clear();
  error_.clear();
}

std::optional<Token> Channel::receive() {
  constexpr std::chrono::milliseconds kPatience(50);
  const auto is_ready = [&] { return has_ended_ || (is_streamed_ && !tokens_.empty()); };
  std::unique_lock lock(mutex_);
  do {
    check_interrupt();
  } while (!changed_.wait_for(lock, kPatience, is_ready));
  if (tokens_.empty()) {
    if (!error_.empty()) throw Error(std::exchange(error_, {}));
    return std::nullopt;
  }
  const Token token = tokens_.front();
  tokens_.pop_front();
  return token;
}

}  // namespace offramp::generation
