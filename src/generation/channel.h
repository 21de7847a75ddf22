#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "offramp/generator.h"

namespace offramp::generation {

/// Takes one request's tokens from the engine's thread to its caller's.
class Channel {
 public:
  /// Unless it `is_streamed`, its reader sleeps until the end.
  explicit Channel(bool is_streamed) : is_streamed_(is_streamed) {}

  bool is_streamed() const { return is_streamed_; }
  bool has_ended() const { return has_ended_; }

  void send(const Token& token);

  /// The reader gets the tokens so far, and then the error, if there is one.
  void end(std::string error = {});

  /// The reader gets nothing more.
  void close();

  /// Waits for a token or for the end. Ctrl-C stops that.
  std::optional<Token> receive();

 private:
  const bool is_streamed_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Token> tokens_;
  std::string error_;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace offramp::generation
