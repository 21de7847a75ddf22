// A block's threads take turns on one thread of the host. Each runs until it ends or waits, and
// only one that waits keeps a stack.

#include "threads.h"

#include <array>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "memory.h"
#include "stacks.h"
#include "support/error.h"

namespace offramp::emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr std::size_t kStackWords = 1 << 15;

struct Thread {
  void* place = nullptr;
  Meeting meeting = Meeting::Barrier;
  unsigned lanes = 0;
  unsigned source = 0;
  std::uint64_t value = 0;
  std::uint64_t result = 0;
};

struct Warp {
  unsigned alive = 0;
  unsigned waiting = 0;
};

class Block;
thread_local Block* running = nullptr;

class Block {
 public:
  Block(const Module& module, const Grid& grid, void* const* arguments)
      : module_(module), arguments_(arguments), threads_(grid.threads) {
    machine_.threads = {grid.threads, 1, 1};
    machine_.blocks = {grid.blocks[0], grid.blocks[1], grid.blocks[2]};
    machine_.meet = [](auto... given) -> unsigned long long { return running->meet(given...); };
    *module.machine = &machine_;
    running = this;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { running = nullptr; }

  void run(Triple position) {
    static const auto stacks = std::make_unique_for_overwrite<void*[]>(kMostThreads * kStackWords);
    machine_.block = position;
    std::memset(module_.shared_begin, kPoison, module_.shared_end - module_.shared_begin);
    unstarted_ = alive_ = threads_.size();
    for (unsigned index = 0; index < alive_; ++index) warps_[index / kWarp].alive |= bit_of(index);

    for (std::size_t stack = 1; unstarted_ > 0; ++stack) {
      // The offset spreads the stacks over the cache.
      void** top = &stacks[stack * kStackWords - stack % 64 * 8];
      enter(place_to_start(top, [] { running->start_threads(); }));
    }
    for (; !ready_.empty(); ready_.pop_front()) {
      machine_.thread.x = ready_.front();
      enter(threads_[ready_.front()].place);
    }
    require(alive_ == 0, "threads of block {} wait for others that never come", position.x);
  }

  /// Leaves the running thread for good, and fails the launch.
  void abandon(const char* fault) {
    fault_ = fault;
    leave();
  }

  bool awaited_inputs() const { return machine_.awaited_inputs; }

 private:
  static unsigned bit_of(unsigned thread) { return 1U << thread % kWarp; }

  void enter(void* place) {
    offramp_switch_stack(&scheduler_, place);
    if (fault_ == nullptr) return;
    const Triple block = machine_.block;
    fail("thread {} of block ({}, {}, {}) {}", machine_.thread.x, block.x, block.y, block.z,
         fault_);
  }

  void leave() { offramp_switch_stack(&threads_[machine_.thread.x].place, scheduler_); }

  void start_threads() {
    while (unstarted_ > 0) {
      // Both orders are tried, so that a missing barrier shows.
      --unstarted_;
      const unsigned index =
          machine_.block.x % 2 == 0 ? unstarted_ : threads_.size() - 1 - unstarted_;
      machine_.thread.x = index;
      module_.run_thread(arguments_);
      --alive_;
      warps_[index / kWarp].alive &= ~bit_of(index);
      settle_barrier();
      for (unsigned rest = warps_[index / kWarp].waiting; rest != 0; rest &= rest - 1) {
        settle_warp(index / kWarp * kWarp + std::countr_zero(rest));
      }
    }
    leave();
  }

  std::uint64_t meet(Meeting meeting, unsigned lanes, std::uint64_t value, unsigned source) {
    const unsigned index = machine_.thread.x;
    threads_[index] = {nullptr, meeting, lanes, source, value};
    if (meeting == Meeting::Barrier) {
      at_barrier_.push_back(index);
      settle_barrier();
    } else {
      if ((lanes & bit_of(index)) == 0) abandon("is not among the lanes that it names");
      warps_[index / kWarp].waiting |= bit_of(index);
      settle_warp(index);
    }
    leave();
    return threads_[index].result;
  }

  void settle_barrier() {
    if (at_barrier_.size() < alive_) return;
    std::uint64_t sum = 0;
    for (const unsigned index : at_barrier_) sum += threads_[index].value;
    for (const unsigned index : at_barrier_) threads_[index].result = sum;
    ready_.insert(ready_.end(), at_barrier_.begin(), at_barrier_.end());
    at_barrier_.clear();
  }

  /// Ends the meeting that the thread waits at, if all have come.
  void settle_warp(unsigned index) {
    Warp& warp = warps_[index / kWarp];
    const unsigned members = threads_[index].lanes & warp.alive;
    if ((members & ~warp.waiting) != 0) return;
    const unsigned first = index / kWarp * kWarp;
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      const Thread& other = threads_[first + std::countr_zero(rest)];
      if (other.lanes != threads_[index].lanes || other.meeting != threads_[index].meeting) return;
    }
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      const unsigned member = first + std::countr_zero(rest);
      threads_[member].result = outcome(threads_[member], &threads_[first], members);
      ready_.push_back(member);
    }
    warp.waiting &= ~members;
  }

  static std::uint64_t outcome(const Thread& thread, const Thread* warp, unsigned members) {
    if (thread.meeting == Meeting::Shuffle) {
      return (members & bit_of(thread.source)) != 0 ? warp[thread.source].value : ~0ULL;
    }
    unsigned lanes = 0;
    for (unsigned rest = members; rest != 0; rest &= rest - 1) {
      const std::uint64_t value = warp[std::countr_zero(rest)].value;
      const bool counts = thread.meeting == Meeting::Match ? value == thread.value : value != 0;
      if (counts) lanes |= rest & -rest;
    }
    return lanes;
  }

  const Module& module_;
  void* const* arguments_;
  Machine machine_ = {};
  std::vector<Thread> threads_;
  std::array<Warp, kMostThreads / kWarp> warps_ = {};
  std::vector<unsigned> at_barrier_;
  std::deque<unsigned> ready_;
  unsigned unstarted_ = 0;
  unsigned alive_ = 0;
  void* scheduler_ = nullptr;
  const char* fault_ = nullptr;
};

/// While it lives, a signal that a kernel raises fails the launch instead of the process.
class Trap {
 public:
  explicit Trap(int signal) : signal_(signal) {
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_NODEFER | SA_RESETHAND;
    sigaction(signal, &action, &previous_);
  }
  Trap(const Trap&) = delete;
  Trap& operator=(const Trap&) = delete;
  ~Trap() { sigaction(signal_, &previous_, nullptr); }

 private:
  static void handle(int signal) {
    if (running == nullptr) return;
    if (signal == SIGSEGV) running->abandon("touches memory that is not allocated");
    if (signal == SIGFPE) running->abandon("divides an integer by zero, or the least one by -1");
    running->abandon("makes a misaligned access, or indexes past an array");
  }

  int signal_;
  struct sigaction previous_ = {};
};

}  // namespace

void run_grid(const Module& module, const Grid& grid, void* const* arguments) {
  require(grid.threads >= 1 && grid.threads <= kMostThreads && grid.blocks[0] < 1U << 31 &&
              grid.blocks[1] < 1U << 16 && grid.blocks[2] < 1U << 16 && grid.cluster == 1,
          "{} blocks of {} threads are no valid grid", fmt::join(grid.blocks, "x"), grid.threads);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::array traps = {Trap(SIGSEGV), Trap(SIGILL), Trap(SIGTRAP), Trap(SIGFPE)};
  Block block(module, grid, arguments);
  // Backwards, so that a kernel that counts on an order gives wrong results.
  for (unsigned z = grid.blocks[2]; z-- > 0;) {
    for (unsigned y = grid.blocks[1]; y-- > 0;) {
      for (unsigned x = grid.blocks[0]; x-- > 0;) block.run({x, y, z});
    }
  }
  require(block.awaited_inputs(), "it never calls await_inputs");
}

}  // namespace offramp::emulator
