#include "support/fork.h"

#include <pthread.h>

#include <atomic>

namespace offramp {
namespace {

// Guards share it, and a fork takes it for itself.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
thread_local int depth = 0;
std::atomic<std::uint64_t> forks = 0;

void close_gate() {
  if (depth > 0) pthread_rwlock_unlock(&gate);
  pthread_rwlock_wrlock(&gate);
}

void open_in_parent() {
  pthread_rwlock_unlock(&gate);
  if (depth > 0) pthread_rwlock_rdlock(&gate);
}

void open_in_child() {
  ++forks;
  pthread_rwlock_init(&gate, nullptr);
  if (depth > 0) pthread_rwlock_rdlock(&gate);
}

[[maybe_unused]] const int kRegistered = pthread_atfork(close_gate, open_in_parent, open_in_child);

}  // namespace

void ForkGuard::enter() {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void ForkGuard::leave() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

std::uint64_t fork_count() { return forks; }

}  // namespace offramp
