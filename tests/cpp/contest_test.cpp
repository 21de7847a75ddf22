// Timed placement, between two fake back ends whose costs the fake GPU's clock adds up.

#include "compiler/contest/contest.h"

#include <cmath>
#include <thread>

#include "backends/reference/reference.h"
#include "compiler/contest/blocks.h"
#include "compiler/contest/seeded_inputs.h"
#include "compiler/fastest.h"
#include "fakes.h"
#include "helpers.h"
#include "runtime/executor.h"
#include "support/json.h"
#include "support/log.h"

namespace offramp {
namespace {

using testing::Each;
using testing::Field;
using testing::IsEmpty;

// -2 * sqrt(|x|).
constexpr const char* kChain = R"(
  %a = unary{kind=abs}(%x)  %b = unary{kind=sqrt}(%a)
  %c = binary(%b, %b)  %d = unary{kind=neg}(%c)
  output "y" = %d)";

std::function<void(const std::vector<Tensor>&)> scaling_by(float factor) {
  return [factor](const std::vector<Tensor>& outputs) {
    for (float& x : std::span(outputs[0].data<float>(), outputs[0].element_count())) x *= factor;
  };
}

/// Residual layers that are all alike.
std::string layers(int count) {
  std::string text = R"(%h0 = input "h" : float32[n, 4])";
  for (int layer = 0; layer < count; ++layer) {
    text += fmt::format(R"(
      %w{0} = constant float32[4, 4] [{0}, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
      %p{0} = matmul(%h{0}, %w{0})  %t{0} = unary{{kind=tanh}}(%p{0})
      %s{0} = binary(%h{0}, %t{0})  %h{1} = unary{{kind=neg}}(%s{0}))",
                        layer, layer + 1);
  }
  return text + fmt::format(R"(  output "y" = %h{})", count);
}

class Contest : public testing::Test {
 protected:
  Contest() {
    first->title = "first";
    second->title = "second";
    second->has_engines = false;
    set_log_sink([this](LogLevel, std::string_view message) { warnings += message; });
  }

  ~Contest() override { set_log_sink(nullptr); }

  Compilation compile(const std::string& nodes, const Artifacts& saved = {}) {
    const Graph graph = parse("size n " + range + R"( %x = input "x" : float32[n]  )" + nodes);
    const Lineup lineup = {.backends = {first, second, reference::backend()}, .here = &gpu};
    return compile_fastest(graph, options, lineup, saved);
  }

  std::vector<float> run(const Compilation& compiled, const std::vector<float>& x) {
    Executor executor(compiled.plan, {.gpu = &gpu});
    return elements<float>(executor.run({{"x", floats(x)}}).at(0).second);
  }

  /// The first has two regions of the chain, and is better at only the earlier.
  void split_the_honours() {
    first->declines = {"sqrt"};
    first->costs = {{"abs", 1}, {"add", 8}};
    second->costs = {{"abs", 4}, {"add", 2}};
  }

  FakeGpu gpu;
  std::shared_ptr<FakeBackend> first = std::make_shared<FakeBackend>();
  std::shared_ptr<FakeBackend> second = std::make_shared<FakeBackend>();
  Options options;
  std::string range;
  std::string warnings;
};

TEST_F(Contest, TheFasterKeepsTheModelAndTheReportHasBothTimes) {
  first->region_cost = 0.43;
  second->region_cost = 0.26;
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "second: abs sqrt add neg");
  EXPECT_THAT(compiled.placement.nodes,
              Each(Field(&Report::Node::reason, "first: 0.43 ms, against 0.26 ms on second")));
  EXPECT_THAT(compiled.placement.summary(),
              HasSubstr("first 0.43 ms, second 0.26 ms; second wins"));
  const Json json = Json::parse(compiled.placement.to_json());
  EXPECT_NEAR(json["contests"][0]["entries"][0]["ms"], 0.43, 1e-6);
  EXPECT_THAT(run(compiled, {-9}), ElementsAre(-6));
  EXPECT_EQ(warnings, "");
}

TEST_F(Contest, ATieGoesByPriority) {
  first->region_cost = 1;
  second->region_cost = 0.995;
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "first: abs sqrt add neg");
  EXPECT_EQ(compiled.placement.contests.at(0).winner, "first");
}

TEST_F(Contest, AClockThatSpeedsUpFavoursNeither) {
  double delay = 10;
  first->after_running =
      second->after_running = [&](const auto&) { FakeGpu::clock += delay *= 0.98; };
  EXPECT_EQ(regions(compile(kChain)), "first: abs sqrt add neg");
}

TEST_F(Contest, EachGetsTheLoweringThatItWants) {
  const char* nodes = R"(%y = gelu(%x)  output "y" = %y)";
  first->declines = {"gelu"};
  first->region_cost = 2;
  second->region_cost = 3;
  EXPECT_THAT(regions(compile(nodes)), testing::MatchesRegex("first: [^|]*erf[^|]*"));
  second->region_cost = 1;
  const Compilation compiled = compile(nodes);
  EXPECT_EQ(regions(compiled), "second: gelu");
  EXPECT_EQ(compiled.placement.nodes[0].reason, "first: 2 ms, against 1 ms on second");
}

TEST_F(Contest, RegionsAreDecidedOneByOne) {
  split_the_honours();
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "first: abs | second: sqrt add neg");
  EXPECT_EQ(compiled.placement.nodes[1].reason, "first: no sqrt");
  EXPECT_EQ(compiled.placement.nodes[2].reason, "first: 8 ms, against 2 ms on second");
  EXPECT_THAT(compiled.placement.summary(), HasSubstr("first 9 ms, mixed 3 ms, second 6 ms"));
  EXPECT_EQ(first->builds.load(), 2);
  EXPECT_THAT(run(compiled, {-9}), ElementsAre(-6));
}

TEST_F(Contest, TheCostOfBoundariesCounts) {
  split_the_honours();
  first->costs["abs"] = 3.5;
  first->region_cost = second->region_cost = 1;
  EXPECT_EQ(regions(compile(kChain)), "second: abs sqrt add neg");
}

TEST_F(Contest, AForcedNodeStaysOffTheFirst) {
  options.fallback_ops = {"sqrt"};
  first->region_cost = 1;
  second->declines = {"sqrt"};
  EXPECT_EQ(regions(compile(kChain)), "second: abs | reference: sqrt | second: add neg");
}

TEST_F(Contest, LoadingRepeatsTheVerdictWithNoTiming) {
  split_the_honours();
  for (const double cost : {1, 5}) {
    first->costs["abs"] = cost;
    const Compilation compiled = compile(kChain);
    gpu.timings = first->builds = second->builds = 0;
    const Compilation loaded = compile(kChain, compiled.artifacts());
    EXPECT_EQ(loaded.placement.to_json(), compiled.placement.to_json());
    EXPECT_EQ(gpu.timings, 0);
    EXPECT_EQ(first->builds + second->builds, loaded.regions.size());
  }
}

TEST_F(Contest, NothingIsTimedIfTheUserOrTheFileRulesItOut) {
  first->region_cost = 1;
  EXPECT_THAT(regions(compile(kChain, {{"region/first/0", {}}})), HasSubstr("first"));
  for (const Options& given : {Options{.require_full = true}, Options{.reproducible = true}}) {
    options = given;
    EXPECT_THAT(compile(kChain).placement.contenders, IsEmpty());
  }
  EXPECT_EQ(gpu.timings, 0);
  EXPECT_EQ(second->builds.load(), 0);
}

TEST_F(Contest, ACandidateThatFailsDropsOutWithItsReason) {
  first->region_cost = 1;
  second->on_activating = [] { fail("out of memory"); };
  EXPECT_THAT(compile(kChain).placement.summary(), HasSubstr("second dropped out (out of memory)"));
  second->on_activating = [] { throw Unavailable("no compiler"); };
  EXPECT_THAT(compile(kChain).placement.summary(), HasSubstr("second dropped out (no compiler)"));
  EXPECT_EQ(warnings, "");

  second->on_activating = [] {};
  first->after_running = [](const auto&) { fail("a fault"); };
  EXPECT_EQ(compile(kChain).placement.nodes[0].reason,
            "first: it dropped out of the contest: a fault");
  first->on_activating = second->on_activating = [] { fail("out of memory"); };
  EXPECT_EQ(error_of([&] { compile(kChain); }), "out of memory");
}

TEST_F(Contest, WithOneContenderLeftThereIsNoContest) {
  first->on_activating = [] { throw Unavailable("not on this card"); };
  int activations = 0;
  second->on_activating = [&] { ++activations; };
  EXPECT_EQ(regions(compile(kChain)), "second: abs sqrt add neg");
  EXPECT_EQ(activations, 1);
  EXPECT_EQ(gpu.timings, 0);
}

TEST_F(Contest, TheSecondCompilesMeanwhileButWaitsForTheGpu) {
  std::atomic<bool> first_is_done = false;
  first->on_activating = [&] {
    while (second->builds == 0) std::this_thread::yield();
    first_is_done = true;
  };
  second->on_activating = [&] { EXPECT_TRUE(first_is_done); };
  EXPECT_EQ(compile(kChain).placement.contests.size(), 1);
}

TEST_F(Contest, AFasterCandidateThatIsClearlyLessAccurateDropsOut) {
  second->region_cost = 1;
  for (const float factor : {1.03F, INFINITY, NAN}) {
    first->after_running = scaling_by(factor);
    const Compilation compiled = compile(kChain);
    EXPECT_EQ(regions(compiled), "second: abs sqrt add neg");
    EXPECT_THAT(compiled.placement.nodes[0].reason, HasSubstr("against 0 on second"));
    EXPECT_EQ(troubles_of(compiled, {}), "");
    EXPECT_EQ(compile(kChain, compiled.artifacts()).placement.to_json(),
              compiled.placement.to_json());
  }
  std::swap(first->after_running, second->after_running);
  std::swap(first->region_cost, second->region_cost);
  EXPECT_EQ(regions(compile(kChain)), "first: abs sqrt add neg");
  EXPECT_EQ(warnings, "");
}

TEST_F(Contest, AnErrorThatTheTypeAccountsForIsOnlyReported) {
  const char* nodes = R"(%h = cast{to=float16}(%x)  %s = binary{kind=mul}(%h, %h)
    %y = cast{to=float32}(%s)  output "y" = %y)";
  second->region_cost = 1;
  for (const auto& [ours, theirs] : {std::pair(1.003F, 1.0F), {1.04F, 1.02F}}) {
    first->after_running = scaling_by(ours);
    second->after_running = scaling_by(theirs);
    const Json contest = Json::parse(compile(nodes).placement.to_json())["contests"][0];
    EXPECT_EQ(contest["winner"], "first");
    EXPECT_NEAR(contest["entries"][0]["error"], ours - 1, 1.5e-3);
    EXPECT_GT(contest["entries"][1]["error"], 0);
  }
}

TEST_F(Contest, OnlyTheRegionThatIsToBlameChangesHands) {
  first->declines = {"sqrt"};
  second->costs = {{"abs", 4}, {"add", 2}};
  first->after_running = [](const std::vector<Tensor>& outputs) {
    const auto is_negative = [](float x) { return x < 0; };
    if (std::ranges::any_of(elements<float>(outputs[0]), is_negative)) scaling_by(2)(outputs);
  };
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "first: abs | second: sqrt add neg");
  EXPECT_THAT(run(compiled, {-9}), ElementsAre(-6));
}

TEST_F(Contest, AUsersFunctionIsNotRunOnMadeUpData) {
  first->declines = second->declines = {"mine"};
  first->costs = {{"neg", 2}};
  second->costs = {{"abs", 2}};
  const Graph graph = parse(R"(size n  %x = input "x" : float32[n]
    %twice = concat(%x, %x)  %a = unary{kind=abs}(%twice)
    %b = opaque{function="mine", results=[float32[n * 2]]}(%a)
    %y = unary{kind=neg}(%b)  output "y" = %y)");
  const auto mine = std::make_shared<functions::Function>(
      functions::Function{functions::kPyTorch, Device::Host, "", [](auto&) { ADD_FAILURE(); }});
  const Lineup lineup = {.backends = {first, second, reference::backend()},
                         .functions = {{"mine", mine}},
                         .here = &gpu};
  EXPECT_EQ(regions(compile_fastest(graph, options, lineup)),
            "first: concat abs | pytorch: mine | second: neg");
}

TEST_F(Contest, TheWholeRangeIsWeighed) {
  // At the typical size of 128 the first is a little faster, and at the smallest far slower.
  first->region_cost = 1;
  second->element_cost = 1.1 / 128;
  const Report::Contest contest = compile(kChain).placement.contests.at(0);
  EXPECT_EQ(contest.winner, "second");
  EXPECT_THAT(contest.sizes,
              ElementsAre(Bindings{{"n", 128}}, Bindings{{"n", 1}}, Bindings{{"n", 1024}}));
}

TEST_F(Contest, AStallAtNewSizesCountsAsOftenAsSizesAreNew) {
  first->region_cost = 1;
  first->new_size_cost = 10;
  second->region_cost = 2;
  const Report report = compile(kChain).placement;
  EXPECT_EQ(report.contests.at(0).winner, "second");
  EXPECT_THAT(report.summary(), HasSubstr("a new size costs 10 ms"));
  range = "in 1..8 opt 4";
  EXPECT_EQ(compile(kChain).placement.contests.at(0).winner, "first");
}

TEST_F(Contest, SizesBeyondAnEngineGoToItsStandby) {
  first->largest_size = 1024;
  second->region_cost = 1;
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "first: abs sqrt add neg");
  EXPECT_EQ(compiled.placement.regions[0].standby, "second");
  first->after_running = scaling_by(2);
  EXPECT_THAT(run(compiled, std::vector<float>(1024, 1)), Each(-4));
  EXPECT_THAT(run(compiled, std::vector<float>(1025, 1)), Each(-2));
  first->after_running = scaling_by(1);
  range = "in 1..1024 opt 4";
  EXPECT_EQ(compile(kChain).placement.regions[0].standby, "");
}

TEST_F(Contest, ACandidateThatLosesOnASampleIsNeverBuiltWhole) {
  first->costs = {{"matmul", 2}};
  second->costs = {{"matmul", 1}};
  const Compilation compiled = compile(layers(20));
  const Report& report = compiled.placement;
  EXPECT_EQ(first->most_nodes.load(), 4);
  EXPECT_THAT(report.nodes, Each(Field(&Report::Node::reason,
                                       "first: 40 ms in sampled blocks, against 20 ms on second")));
  EXPECT_THAT(report.summary(), HasSubstr("as a sample of 20 blocks"));
  EXPECT_THAT(report.summary(), HasSubstr("the whole model: second 20 ms"));
  EXPECT_EQ(troubles_of(compiled, {}), "");
  EXPECT_EQ(compile(layers(20), compiled.artifacts()).placement.to_json(), report.to_json());
}

TEST_F(Contest, ACloseSampleLeavesItToTheWholeModel) {
  // The first pays for being entered, which counts once for each block but only once in the whole.
  first->costs = {{"matmul", 0.95}};
  first->region_cost = 0.1;
  second->costs = {{"matmul", 1}};
  const Report report = compile(layers(20)).placement;
  EXPECT_EQ(report.contests.front().winner, "second");
  EXPECT_EQ(report.contests.back().winner, "first");
  EXPECT_THAT(report.nodes, Each(Field(&Report::Node::backend, "first")));
}

TEST_F(Contest, ASampleThatMissesWhereTheTimeGoesDecidesNothing) {
  first->costs = {{"matmul", 2}};
  second->costs = {{"matmul", 1}, {"abs", 100}};
  const Compilation compiled =
      compile(layers(20) + R"(  %z = unary{kind=abs}(%h20)  output "z" = %z)");
  EXPECT_EQ(compiled.placement.contests.back().winner, "first");
}

TEST_F(Contest, SizesAtWhichAllFailCountAgainstNone) {
  const auto fail_if_short = [](const std::vector<Tensor>& outputs) {
    require(outputs[0].element_count() > 1, "too short");
  };
  first->region_cost = 1;
  second->after_running = fail_if_short;
  EXPECT_THAT(compile(kChain).placement.summary(), HasSubstr("too short); first wins"));
  first->after_running = fail_if_short;
  EXPECT_EQ(compile(kChain).placement.contests.at(0).winner, "second");
}

TEST_F(Contest, ALargeModelIsSampledAroundAUsersFunctionAndAnEngineMustBeClearlyFaster) {
  first->declines = second->declines = {"mine"};
  first->costs = {{"matmul", 0.95}};
  second->costs = {{"matmul", 1}};
  const Graph graph = parse("size n " + layers(1000) + R"(
    %z = opaque{function="mine", results=[float32[n, 4]]}(%h1000)  output "z" = %z)");
  const auto mine = std::make_shared<functions::Function>(
      functions::Function{functions::kPyTorch, Device::Host, "", [](auto&) { ADD_FAILURE(); }});
  const Lineup lineup = {.backends = {first, second, reference::backend()},
                         .functions = {{"mine", mine}},
                         .here = &gpu};
  EXPECT_THAT(compile_fastest(graph, options, lineup).placement.nodes[0].reason,
              HasSubstr("not worth an engine so large"));
  EXPECT_EQ(first->most_nodes.load(), 4);
}

TEST_F(Contest, ASampleShowsWhoIsWrong) {
  second->costs = {{"matmul", 1}};
  first->after_running = scaling_by(2);
  EXPECT_THAT(compile(layers(20)).placement.nodes[0].reason,
              HasSubstr("dropped out on a sampled block"));
  EXPECT_EQ(first->most_nodes.load(), 4);
  std::swap(first->after_running, second->after_running);
  std::swap(first->costs, second->costs);
  EXPECT_EQ(compile(layers(20)).placement.nodes[0].backend, "first");
}

TEST_F(Contest, TheWinnerOfASampleMustBeRightAsAWhole) {
  first->costs = {{"matmul", 1}};
  second->after_running = [](const std::vector<Tensor>& outputs) {
    if (outputs.size() > 1) scaling_by(2)(outputs);
  };
  const Report report =
      compile(layers(20) + R"(  %z = unary{kind=abs}(%h1)  output "z" = %z)").placement;
  EXPECT_EQ(report.nodes.back().backend, "first");
}

TEST_F(Contest, ARefittableEngineIsBuiltOnlyIfAPlainOneWins) {
  options.refittable = true;
  first->region_cost = 1;
  EXPECT_EQ(regions(compile(kChain)), "second: abs sqrt add neg");
  EXPECT_EQ(first->builds - first->rehearsals, 0);
  second->region_cost = 2;
  const Compilation compiled = compile(kChain);
  EXPECT_EQ(regions(compiled), "first: abs sqrt add neg");
  EXPECT_EQ(first->builds - first->rehearsals, 1);
  EXPECT_EQ(compiled.placement.contests.size(), 1);
}

TEST_F(Contest, LoadingAsksNothingOfABackEndThatHasNoNode) {
  first->region_cost = 1;
  const Artifacts saved = compile(kChain).artifacts();
  first->questions = 0;
  EXPECT_EQ(regions(compile(kChain, saved)), "second: abs sqrt add neg");
  EXPECT_EQ(first->questions.load(), 0);
}

TEST_F(Contest, TheVerdictOutlastsAPlacementThatNoLongerFits) {
  first->region_cost = 1;
  const Artifacts saved = compile(kChain).artifacts();
  gpu.timings = 0;
  second->declines = {"sqrt"};
  EXPECT_EQ(regions(compile(kChain, saved)), "second: abs | first: sqrt | second: add neg");
  EXPECT_EQ(gpu.timings, 0);
}

TEST_F(Contest, TheEntriesOfVersion1AreFollowed) {
  const auto blob = [](const char* json) { return std::vector{Bytes(std::string(json))}; };
  const std::string graph = compile(kChain).decisions.placement.graph;
  const Artifacts saved = {
      {"failures/first//" + graph, blob(R"([{"node": 1, "reason": "the build failed: why"}])")},
      {"contest/first/second/sm0", blob(R"({"yields": "2 ms, against 1 ms on second", "moves": {},
        "contests": [{"nodes": [], "winner": "second", "entries": [
          {"candidate": "first", "ms": 2, "error": null, "failure": ""},
          {"candidate": "second", "ms": 1, "error": 0.0, "failure": ""}]}]})")}};
  gpu.timings = 0;
  const Compilation loaded = compile(kChain, saved);
  EXPECT_EQ(gpu.timings, 0);
  EXPECT_EQ(regions(loaded), "second: abs | reference: sqrt | second: add neg");
  EXPECT_EQ(loaded.placement.nodes[1].reason,
            "first: 2 ms, against 1 ms on second; second: the build failed: why");
  EXPECT_THAT(loaded.placement.summary(), HasSubstr("first 2 ms, second 1 ms; second wins"));
  EXPECT_EQ(compile(kChain, loaded.artifacts()).placement.to_json(), loaded.placement.to_json());
}

TEST(Blocks, AMaskPassesThemByAndStateStaysState) {
  std::string text = R"(%h0 = input "x" : float32[1, 8]  %w = input "w" : float32[8, 8]
                        %mask = unary{kind=abs}(%h0))";
  for (int layer = 0; layer < 12; ++layer) {
    text += fmt::format(R"(
      %c{0} = input "c{0}" : float32[1, 8]  %p{0} = matmul(%h{0}, %w)  %n{0} = binary(%c{0}, %p{0})
      %m{0} = binary{{kind=mul}}(%n{0}, %mask)  %h{1} = binary(%h{0}, %m{0})  output "n{0}" = %n{0})",
                        layer, layer + 1);
  }
  const Graph graph = parse(text + R"(  output "y" = %h12  state 2 0 = float32[] [0])");
  const std::vector<Block> blocks = find_blocks(graph, {});
  EXPECT_EQ(blocks.at(0).repeats, 12);
  EXPECT_EQ(standing_alone(blocks[0], graph).states().size(), 1);
}

TEST(SeededInputs, IndicesAreValidAndOtherIntegersAreOne) {
  const Graph graph = parse(R"(
    %table = input "table" : float32[1]  %ids = input "ids" : int32[2]
    %mask = input "mask" : int64[2]
    %wide = cast{to=int64}(%ids)  %y = gather(%table, %wide)
    output "y" = %y  output "m" = %mask)");
  const NamedTensors inputs = seeded_inputs(graph, {});
  EXPECT_THAT(elements<std::int64_t>(inputs[1].second), ElementsAre(0, 0));
  EXPECT_THAT(elements<std::int64_t>(inputs[2].second), ElementsAre(1, 1));
}

TEST(SeededInputs, CoordinatesNameDifferentPlaces) {
  const Graph graph = parse(R"(
    %table = input "table" : float32[2, 2]  %places = input "places" : int64[3, 2]
    %rows = input "rows" : float32[3]  %y = scatter_nd(%table, %places, %rows)  output "y" = %y)");
  EXPECT_THAT(elements<std::int64_t>(seeded_inputs(graph, {})[1].second),
              ElementsAre(0, 0, 0, 1, 1, 0));
}

TEST(SeededInputs, TokensVaryAndPlacesToWriteDiffer) {
  const Graph graph = parse(R"(
    %table = input "table" : float32[1000]  %ids = input "ids" : int64[64]
    %places = input "places" : int64[64]  %mask = input "mask" : int64[2]
    %y = gather(%table, %ids)  %z = scatter_elements(%table, %places, %y)
    %positions = cumulative(%mask)  %p = gather(%table, %positions)
    output "z" = %z  output "p" = %p)");
  const NamedTensors inputs = seeded_inputs(graph, {});
  const auto distinct = [&](std::size_t input) {
    const std::vector<std::int64_t> values = elements<std::int64_t>(inputs[input].second);
    return std::set(values.begin(), values.end());
  };
  EXPECT_GT(distinct(1).size(), 20);
  EXPECT_LT(*distinct(1).rbegin(), 1000);
  EXPECT_EQ(distinct(2).size(), 64);
  EXPECT_THAT(distinct(3), ElementsAre(1));
}

}  // namespace
}  // namespace offramp
