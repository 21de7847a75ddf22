#include "support/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "support/error.h"
#include "support/interrupt.h"

namespace offramp {
namespace {

constexpr int kChildSocket = 3;

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& overrides) {
  std::vector<std::string> variables = overrides;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const auto same_name = [name = variable.substr(0, variable.find('=') + 1)](const auto& other) {
      return other.starts_with(name);
    };
    if (std::ranges::none_of(overrides, same_name)) variables.emplace_back(variable);
  }
  return variables;
}

}  // namespace

Channel Channel::to_parent() { return Channel(Descriptor(kChildSocket)); }

template <class Transfer>
void Channel::transfer_all(std::size_t size, short event, const Transfer& transfer) {
  for (std::size_t done = 0; done < size;) {
    check_interrupt();
    if (Clock::now() > deadline_) throw TimedOut();
    pollfd waiting = {.fd = socket_.get(), .events = event, .revents = 0};
    if (poll(&waiting, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t count = transfer(done);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) throw Closed();
    done += count;
  }
}

void Channel::send(std::string_view message) {
  const std::size_t size = message.size();
  for (const std::string_view part :
       {{reinterpret_cast<const char*>(&size), sizeof size}, message}) {
    transfer_all(part.size(), POLLOUT, [&](std::size_t done) {
      return ::send(socket_.get(), &part[done], part.size() - done, MSG_NOSIGNAL | MSG_DONTWAIT);
    });
  }
}

std::string Channel::receive() {
  const auto fill = [&](char* data, std::size_t size) {
    transfer_all(size, POLLIN, [&](std::size_t done) {
      return recv(socket_.get(), data + done, size - done, MSG_DONTWAIT);
    });
  };
  std::size_t size = 0;
  fill(reinterpret_cast<char*>(&size), sizeof size);
  std::string message(size, '\0');
  fill(message.data(), size);
  return message;
}

void Channel::wait_until_closed() const {
  pollfd waiting = {.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  while (poll(&waiting, 1, /*timeout=*/-1) <= 0) {
  }
}

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::vector<std::string>& variables)
    : channel_(Descriptor()), parent_(getpid()) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    fail("cannot create a socket: {}", last_system_error());
  }
  channel_ = Channel(Descriptor(sockets[0]));
  const Descriptor theirs(sockets[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), kChildSocket);
  // Our stdout is for results alone.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  // A terminal sends Ctrl-C to the child too, whose death would look like a failure of its own.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const std::vector<std::string> environment = environment_with(variables);
  errno = posix_spawn(&child_, command.at(0).c_str(), &actions, &attributes,
                      c_strings(command).data(), c_strings(environment).data());
  const std::string cause = errno == 0 ? "" : last_system_error();
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  require(cause.empty(), "cannot start {}: {}", command[0], cause);
}

ChildProcess::~ChildProcess() {
  if (child_ == 0 || getpid() != parent_) return;
  kill(child_, SIGKILL);
  while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool ChildProcess::is_running() const {
  siginfo_t ended = {};
  return child_ != 0 && getpid() == parent_ &&
         waitid(P_PID, child_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0;
}

std::string ChildProcess::wait() {
  int status = 0;
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = 0;
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace offramp
