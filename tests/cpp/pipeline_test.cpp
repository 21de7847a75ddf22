// Partitioning, recovery from failed builds and the runtime, on a fake GPU.

#include "compiler/pipeline.h"

#include <random>

#include "backends/reference/reference.h"
#include "fakes.h"
#include "helpers.h"
#include "runtime/executor.h"

namespace offramp {
namespace {

class Pipeline : public testing::Test {
 protected:
  Compilation compile(const std::string& nodes, const Artifacts& saved = {}) {
    const Graph graph = parse(R"(size n  %x = input "x" : float32[n])" + nodes);
    return compile_graph(graph, options, {backends}, saved);
  }

  /// Puts a GPU back end that builds no engines after the first.
  void add_second_backend() {
    const auto second = std::make_shared<FakeBackend>();
    second->title = "second";
    second->has_engines = false;
    backends.insert(backends.begin() + 1, second);
  }

  Executor executor(const Compilation& compiled) { return {compiled.plan, {.gpu = &gpu}}; }

  static std::vector<float> run(Executor& executor, const std::vector<float>& x) {
    return elements<float>(executor.run({{"x", floats(x)}}).at(0).second);
  }

  std::vector<float> run_once(const Compilation& compiled, const std::vector<float>& x) {
    Executor fresh = executor(compiled);
    return run(fresh, x);
  }

  FakeGpu gpu;
  std::shared_ptr<FakeBackend> backend = std::make_shared<FakeBackend>();
  Backends backends = {backend, reference::backend()};
  Options options;
};

// 2 * sqrt(|x|), negated.
constexpr const char* kChain = R"(
  %a = unary{kind=abs}(%x)  %b = unary{kind=sqrt}(%a)
  %c = binary(%b, %b)  %d = unary{kind=neg}(%c)
  output "y" = %d)";

TEST_F(Pipeline, RegionsLeaveNoCycle) {
  backend->declines = {"sqrt"};
  const Compilation compiled = compile(R"(
    %a = unary{kind=abs}(%x)  %b = unary{kind=sqrt}(%a)  %c = unary{kind=neg}(%a)
    %y = concat(%a, %b, %c)  output "y" = %y)");
  EXPECT_EQ(regions(compiled), "fake: abs neg | reference: sqrt | fake: concat");
  EXPECT_EQ(compiled.placement.nodes[1].reason, "fake: no sqrt");
  EXPECT_THAT(run_once(compiled, {-4}), ElementsAre(4, 2, -4));
}

TEST_F(Pipeline, ASmallRegionIsNotWorthAnEngine) {
  backend->declines = {"sqrt"};
  options.min_block_size = 2;
  EXPECT_EQ(regions(compile(kChain)), "reference: abs sqrt | fake: add neg");
}

TEST_F(Pipeline, WhatIsNotWorthAnEngineStaysOnTheGpuIfItCan) {
  add_second_backend();
  options.fallback_ops = {"sqrt"};
  options.min_block_size = 2;
  EXPECT_EQ(regions(compile(kChain)), "second: abs sqrt | fake: add neg");
}

TEST_F(Pipeline, AReshapeGoesWhereItsNeighboursAre) {
  add_second_backend();
  backend->declines = {"reshape"};
  EXPECT_EQ(regions(compile(R"(
    %a = unary{kind=abs}(%x)  %b = reshape{shape=[n, 1]}(%a)  %y = unary{kind=neg}(%b)
    output "y" = %y)")),
            "fake: abs | second: reshape | fake: neg");
  EXPECT_EQ(regions(compile(R"(%y = reshape{shape=[n, 1]}(%x)  output "y" = %y)")),
            "reference: reshape");
}

TEST_F(Pipeline, ASizeThatDependsOnDataIsFoundBetweenCapturedRegions) {
  const Compilation compiled = compile(R"(
    size found
    %a = unary{kind=abs}(%x)  %b = cast{to=bool}(%a)  %c = nonzero{count=found}(%b)
    %y = cast{to=float32}(%c)  output "y" = %y)");
  EXPECT_EQ(regions(compiled), "fake: abs cast | fake: nonzero | fake: cast#2");
  Executor context = executor(compiled);
  for (int call = 0; call < 3; ++call) {
    EXPECT_THAT(run(context, {0, -1, 2}), ElementsAre(1, 2));
    EXPECT_THAT(run(context, {3, 0, 0}), ElementsAre(0));
  }
  EXPECT_EQ(gpu.captures, 3);
  EXPECT_EQ(gpu.copies, 2 * 6);
  EXPECT_THAT(run(context, {0, 0, 0}), ElementsAre());
  EXPECT_THAT(run(context, {1, 1, 1}), ElementsAre(0, 1, 2));
}

TEST_F(Pipeline, ACompositeThatIsGivenUpStillRuns) {
  options.min_block_size = 2;
  const Compilation compiled = compile(R"(%y = gelu(%x)  output "y" = %y)");
  EXPECT_EQ(regions(compiled), "reference: gelu");
  EXPECT_THAT(run_once(compiled, {1}), ElementsAre(testing::FloatEq(0.8413447F)));
}

TEST_F(Pipeline, OnlyTheNodeThatFailsToBuildFallsBack) {
  backend->cannot_build = {"sqrt"};
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "fake: abs | reference: sqrt | fake: add neg");
  EXPECT_EQ(compiled.placement.nodes[1].reason, "fake: the build failed: no tactic was found");
  EXPECT_THAT(run_once(compiled, {-9}), ElementsAre(-6));
}

TEST_F(Pipeline, OfNodesThatOnlyFailTogetherTheLastFallsBack) {
  backend->cannot_build = {"abs", "add"};
  EXPECT_EQ(regions(compile(kChain)), "fake: abs sqrt | reference: add | fake: neg");
}

TEST_F(Pipeline, ACompositeThatFailsToBuildIsTriedInParts) {
  backend->cannot_build = {"gelu"};
  EXPECT_THAT(regions(compile(R"(%y = gelu(%x)  output "y" = %y)")),
              testing::MatchesRegex("fake: [^|]*erf[^|]*"));
}

TEST_F(Pipeline, FailedBuildsAreNotRepeatedOnLoading) {
  const std::string nodes = R"(%a = gelu(%x)  %y = unary{kind=sqrt}(%a)  output "y" = %y)";
  backend->cannot_build = {"sqrt"};
  const Compilation first = compile(nodes);
  backend->failed_builds = 0;
  EXPECT_EQ(regions(compile(nodes, first.artifacts())), regions(first));
  EXPECT_EQ(backend->failed_builds.load(), 0);
}

TEST_F(Pipeline, RequireFullNamesAFailedBuild) {
  backend->cannot_build = {"sqrt"};
  options.require_full = true;
  EXPECT_THAT(error_of([&] { compile(kChain); }), HasSubstr("no tactic was found"));
}

TEST_F(Pipeline, AnOpaqueNodeNeedsABackEndThatKnowsIt) {
  backend->declines = {"custom"};
  const char* nodes = R"(%y = opaque{function="custom", results=[float32[n]]}(%x) output "y" = %y)";
  EXPECT_THAT(error_of([&] { compile(nodes); }), HasSubstr("no back end can run"));
}

TEST_F(Pipeline, EachShapeIsCapturedOnceAndMemoryIsNotAllocatedAgain) {
  Executor context = executor(compile(kChain));
  run(context, {1, 1});
  const int allocations = gpu.allocations;
  for (const float root : {1, 2, 3, 4}) {
    EXPECT_THAT(run(context, {root * root, 1}), ElementsAre(-2 * root, -2));
    EXPECT_THAT(run(context, {root * root}), ElementsAre(-2 * root));
  }
  EXPECT_EQ(gpu.captures, 2);
  EXPECT_EQ(gpu.replays, 7);
  EXPECT_EQ(gpu.allocations, allocations);
}

TEST_F(Pipeline, AnySequenceOfShapesGivesRightResults) {
  backend->declines = {"sqrt"};
  Executor context = executor(compile(kChain));
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (int call = 0; call < 600; ++call) {
    const std::size_t size = random() % (2 + call / 20) * 40;
    const auto root = static_cast<float>(call);
    ASSERT_EQ(run(context, std::vector(size, root * root)), std::vector(size, -2 * root));
  }
  EXPECT_GT(gpu.replays, 0);
}

TEST_F(Pipeline, BoundBuffersAreNotCopied) {
  const Tensor x = allocate_tensor(DType::Float32, {1}, &gpu);
  const Tensor y = allocate_tensor(DType::Float32, {1}, &gpu);
  Executor context = executor(compile(kChain));
  context.bind({{"x", x}}, {{"y", y}});
  for (const float root : {1, 2, 3}) {
    *x.data<float>() = root * root;
    context.run_bound();
    EXPECT_EQ(*y.data<float>(), -2 * root);
  }
  EXPECT_EQ(gpu.copies, 0);
}

TEST_F(Pipeline, EachContextHasItsOwnStateAndCanResetIt) {
  const Compilation compiled = compile(R"(
    %total = input "total" : float32[1]
    %sum = reduce{axes=[0]}(%x)  %next = binary(%total, %sum)
    output "y" = %next  output "next" = %next
    state 1 1 = float32[1] [0])");
  Executor context = executor(compiled);
  for (const float total : {1, 2, 3, 4}) EXPECT_THAT(run(context, {1}), ElementsAre(total));
  EXPECT_THAT(run_once(compiled, {1}), ElementsAre(1));
  context.reset();
  EXPECT_THAT(run(context, {1}), ElementsAre(1));
}

// Gives the sum of all earlier inputs.
constexpr const char* kRunningTotal = R"(
  %total = input "total" : float32[1]
  %sum = reduce{axes=[0]}(%x)  %next = binary(%total, %sum)  %y = unary{kind=abs}(%total)
  output "y" = %y  output "next" = %next
  state 1 1 = float32[1] [0])";

TEST_F(Pipeline, ABoundCallWithStateIsOneLaunch) {
  const Tensor x = allocate_tensor(DType::Float32, {1}, &gpu);
  const Tensor y = allocate_tensor(DType::Float32, {1}, &gpu);
  *x.data<float>() = 1;
  Executor context = executor(compile(kRunningTotal));
  context.bind({{"x", x}}, {{"y", y}});
  const auto count_to = [&](int calls) {
    for (int call = 0; call < calls; ++call) {
      context.run_bound();
      ASSERT_EQ(*y.data<float>(), call);
    }
  };
  count_to(9);
  EXPECT_EQ(gpu.copies, 1);  // Of the initial value.
  EXPECT_EQ(gpu.replays, 7);
  context.reset();
  count_to(4);
  EXPECT_EQ(gpu.captures, 2);
}

TEST_F(Pipeline, StatesMayChangePlacesOrStay) {
  Executor context = executor(compile(R"(
    %a = input "a" : float32[1]  %b = input "b" : float32[1]  %c = input "c" : float32[1]
    %y = concat(%a, %b, %c, %x)
    output "y" = %y  output "next_a" = %b  output "next_b" = %a  output "next_c" = %c
    state 1 1 = float32[1] [1]  state 2 2 = float32[1] [2]  state 3 3 = float32[1] [3])"));
  for (int call = 0; call < 3; ++call) {
    EXPECT_THAT(run(context, {}), ElementsAre(1, 2, 3));
    EXPECT_THAT(run(context, {}), ElementsAre(2, 1, 3));
  }
}

TEST_F(Pipeline, BoundCallsSurviveOthersThatMoveMemory) {
  add_second_backend();
  backend->declines = {"sqrt"};
  const Tensor x = allocate_tensor(DType::Float32, {1}, &gpu);
  const Tensor pair = allocate_tensor(DType::Float32, {2}, &gpu);
  const Tensor unaligned(DType::Float32, {1}, pair.data<float>() + 1, Device::Gpu);
  Executor context = executor(compile(kChain));
  context.bind({{"x", x}}, {{"y", unaligned}});
  for (int call = 1; call < 20; ++call) {
    const auto root = static_cast<float>(call);
    if (call % 5 == 0) run(context, std::vector(std::size_t{100} * call, root));
    *x.data<float>() = root * root;
    context.run_bound();
    EXPECT_EQ(*unaligned.data<float>(), -2 * root);
  }
}

TEST_F(Pipeline, CallsOnAStreamNeitherWaitNorAllocate) {
  const std::shared_ptr<void> stream = gpu.create_stream();
  const Tensor x = allocate_tensor(DType::Float32, {1}, &gpu);
  const Tensor y = allocate_tensor(DType::Float32, {1}, &gpu);
  *x.data<float>() = 1;
  Executor context(compile(kRunningTotal).plan, {.stream = stream.get(), .gpu = &gpu});
  const auto call = [&] {
    context.run({{"x", x}}, [&](DType, const Dims&) { return y.reshaped({1}); });
  };
  call();
  const int allocations = gpu.allocations;
  for (int calls = 0; calls < 6; ++calls) call();
  EXPECT_EQ(gpu.waits, 0);
  EXPECT_EQ(gpu.allocations, allocations);
  context.switch_stream(std::nullopt);
  EXPECT_EQ(*y.data<float>(), 6);
}

}  // namespace
}  // namespace offramp
