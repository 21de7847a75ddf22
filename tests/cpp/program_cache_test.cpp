#include "compiler/cache/program_cache.h"

#include <fstream>

#include "backends/reference/reference.h"
#include "compiler/cache/toolchain.h"
#include "compiler/fastest.h"
#include "fakes.h"
#include "helpers.h"

namespace offramp {
namespace {

namespace fs = std::filesystem;

class ProgramCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(options_.cache_dir); }

  bool is_kept_after(const std::string& failure) {
    const auto backend = std::make_shared<FakeBackend>();
    backend->on_activating = [&] { throw BuildError(failure); };
    const Lineup lineup = {{backend, reference::backend()}};
    const Graph graph = parse(R"(%x = input "x" : float32[2]  %y = unary{kind=abs}(%x)
                                 output "y" = %y)");
    const Compilation compiled = compile_graph(graph, options_, lineup);
    EXPECT_EQ(regions(compiled), "reference: abs");

    const ProgramCache cache(options_, lineup);
    const std::string key = cache.key_of_prepared(graph);
    cache.keep(key, "", compiled, [] { return ProgramFile{.options = "{}"}; });
    return cache.find(key).has_value();
  }

  const Options options_ = {.cache_dir = fmt::format("{}/cache-{}", testing::TempDir(), getpid())};
};

TEST_F(ProgramCacheTest, AFailureThatMayPassIsNotRemembered) {
  EXPECT_FALSE(is_kept_after("the builder did not finish in 5 s"));
  EXPECT_FALSE(is_kept_after("the builder was killed by signal 9 (Killed)"));
  EXPECT_FALSE(is_kept_after("Error Code 2: OutOfMemory"));
  EXPECT_TRUE(is_kept_after("no tactic fits"));
}

TEST_F(ProgramCacheTest, AContestInWhichMemoryRanOutIsNotRemembered) {
  FakeGpu gpu;
  const auto first = std::make_shared<FakeBackend>();
  const auto second = std::make_shared<FakeBackend>();
  second->title = "second";
  const Lineup lineup = {.backends = {first, second, reference::backend()}, .here = &gpu};
  const Graph graph = parse(R"(%x = input "x" : float32[2]  %y = unary{kind=abs}(%x)
                               output "y" = %y)");
  const ProgramCache cache(options_, lineup);
  const std::string key = cache.key_of_prepared(graph);
  const auto is_kept = [&] {
    cache.keep(key, "", compile_fastest(graph, options_, lineup),
               [] { return ProgramFile{.options = "{}"}; });
    return cache.find(key).has_value();
  };
  // With no winner, the report has no trace of the race.
  first->after_running = second->after_running = [](const auto&) { fail("out of GPU memory"); };
  EXPECT_FALSE(is_kept());
  first->after_running = [](const auto&) {};
  EXPECT_FALSE(is_kept());
  second->after_running = first->after_running;
  EXPECT_TRUE(is_kept());
}

TEST_F(ProgramCacheTest, ALibraryThatWasReplacedIsNoLongerCurrent) {
  fs::create_directories(options_.cache_dir);
  const std::string path = options_.cache_dir + "/libcudnn.so.9";
  std::ofstream(path) << "old";
  const auto seconds =
      std::chrono::file_clock::to_sys(fs::last_write_time(path)).time_since_epoch();
  const LibraryStamps stamps = {{path, fmt::format("3 {}", seconds / std::chrono::seconds(1))}};
  EXPECT_TRUE(are_current(stamps));
  std::ofstream(path) << "newer";
  EXPECT_FALSE(are_current(stamps));
}

}  // namespace
}  // namespace offramp
