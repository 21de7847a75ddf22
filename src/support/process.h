#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "offramp/error.h"
#include "support/files.h"

namespace offramp {

/// One end of a socket that carries whole messages.
class Channel {
 public:
  using Clock = std::chrono::steady_clock;

  struct Closed : Error {
    Closed() : Error("the other process closed the connection") {}
  };
  struct TimedOut : Error {
    TimedOut() : Error("the other process did not answer in time") {}
  };

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// The channel that a ChildProcess was started with.
  static Channel to_parent();

  /// Sends and receives throw TimedOut from then on.
  void set_deadline(Clock::time_point deadline) { deadline_ = deadline; }

  void send(std::string_view message);
  std::string receive();

  /// Blocks until the other end is gone.
  void wait_until_closed() const;

 private:
  template <class Transfer>
  void transfer_all(std::size_t size, short event, const Transfer& transfer);

  Descriptor socket_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

/// A process that we talk to over a Channel. It is killed when this object goes.
class ChildProcess {
 public:
  /// `variables` are NAME=VALUE pairs that override our own environment.
  ChildProcess(const std::vector<std::string>& command, const std::vector<std::string>& variables);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel& channel() { return channel_; }

  /// False once it has ended, and in a forked copy of the process that started it.
  bool is_running() const;

  /// Waits for it to end, and says how it did: "was killed by signal 11 (Segmentation fault)".
  std::string wait();

 private:
  Channel channel_;
  pid_t child_ = 0;
  pid_t parent_;
};

}  // namespace offramp
