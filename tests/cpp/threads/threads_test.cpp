// What threads share on the CPU.

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>

#include "../helpers.h"
#include "compiler/compiled_model.h"
#include "offramp/offramp.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace offramp {
namespace {

constexpr int kThreads = 8;

// Each row is (2 * its first element + 1), 64 times over.
constexpr const char* kModel = R"(
  size n
  %x = input "x" : float32[n, 64]
  %first = constant int64[1] [0]
  %one = constant float32[1, 1] [1]
  %column = gather{axis=1}(%x, %first)
  %twice = binary{kind=add}(%column, %column)
  %more = binary{kind=add}(%twice, %one)
  %y = broadcast{shape=[n, 64]}(%more)
  output "y" = %y)";

std::shared_ptr<CompiledModel> compiled() {
  return CompiledModel::compile(parse(kModel), {.backends = {"reference"}, .threads = 3});
}

void on_threads(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads[index] = std::jthread([&, index] {
      start.arrive_and_wait();
      work(index);
    });
  }
}

template <class Caller>
void expect_right(Caller& caller, std::int64_t rows, float value) {
  const Tensor x(DType::Float32, {rows, 64});
  std::fill_n(x.data<float>(), x.element_count(), value);
  const Tensor y = caller.run({{"x", x}}).at(0).second;
  EXPECT_EQ(std::count(y.data<float>(), y.data<float>() + y.element_count(), 2 * value + 1),
            rows * 64);
}

TEST(Threads, ShareAProgram) {
  const Program program = compiled()->program();
  on_threads([&](int thread) {
    Context context = program.context();
    for (int call = 0; call < 50; ++call) {
      // The large calls are spread over threads in turn.
      const std::int64_t rows = call % 25 == 0 ? 2000 : 1 + thread + call % 3;
      expect_right(program, rows, static_cast<float>(call));
      expect_right(context, rows, static_cast<float>(thread));
    }
    EXPECT_EQ(program.report().backends.at(0), "reference");
  });
}

TEST(Threads, CompileSaveAndLoadAtOnce) {
  const Program shared = compiled()->program();
  const std::string path = fmt::format("{}threads-{}.ofr", testing::TempDir(), getpid());
  on_threads([&](int thread) {
    const Program own = compiled()->program();
    expect_right(own, 2, 1);
    shared.save(path);
    const Program loaded = load(path);
    expect_right(loaded, 1 + thread, 3);
  });
  std::filesystem::remove(path);
}

TEST(Threads, IdleExecutorsStayWithTheirStreamsAndAreBounded) {
  const std::shared_ptr<const Plan> plan = compiled()->running_plan();
  const auto pool = std::make_shared<ExecutorPool>(plan, Executor::Settings());
  const auto before = plan.use_count();
  std::vector<char> streams(1000);
  const Executor* first = pool->borrow(streams.data()).get();
  const auto held_by_each = plan.use_count() - before;
  EXPECT_NE(pool->borrow(&streams[1]).get(), first);
  EXPECT_EQ(pool->borrow(streams.data()).get(), first);

  on_threads([&](int thread) {
    for (std::size_t index = thread; index < streams.size(); index += kThreads) {
      expect_right(*pool->borrow(&streams[index]), 2, 5);
    }
  });
  EXPECT_EQ(plan.use_count() - before, held_by_each * ExecutorPool::kMaxIdle);
}

TEST(Threads, AnInterruptEndsOnlyTheWorkThatWatchesForIt) {
  static std::atomic<int> handled = 0;
  const Program program = compiled()->program();
  const auto earlier = std::signal(SIGINT, [](int) { ++handled; });
  {
    const InterruptWatch watch;
    const ThreadLimit threads(2);
    std::raise(SIGINT);
    EXPECT_THROW(expect_right(program, 1, 1), Interrupted);
    EXPECT_THROW(parallel_for(2, 1 << 20, [](auto, auto) { ADD_FAILURE(); }), Interrupted);
    on_threads([&](int /*thread*/) { expect_right(program, 1, 1); });
  }
  const InterruptWatch later;
  expect_right(program, 1, 1);
  EXPECT_EQ(handled, 1);
  std::signal(SIGINT, earlier);
}

TEST(Threads, OnlyLongWorkShowsProgress) {
  std::vector<std::string> lines;
  std::atomic<bool> is_told = false;
  set_log_level(LogLevel::Info);
  set_log_sink([&](LogLevel /*level*/, std::string_view line) {
    lines.emplace_back(line);
    is_told = line.starts_with("compiling: building (");
    is_told.notify_all();
  });
  on_threads([](int /*thread*/) { const Progress brief("folding", std::chrono::hours(1)); });
  EXPECT_TRUE(lines.empty());
  {
    const Progress outer("compiling", std::chrono::milliseconds(1));
    const Progress inner("building");
    is_told.wait(false);
  }
  set_log_sink(nullptr);
  set_log_level(LogLevel::Warning);
  EXPECT_THAT(lines, testing::Contains(testing::EndsWith(" s so far)")));
}

}  // namespace
}  // namespace offramp
