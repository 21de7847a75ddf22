// Finding the node to blame, on a back end with a planted fault.

#include "verify/divergence.h"

#include "backends/reference/reference.h"
#include "compiler/pipeline.h"
#include "helpers.h"
#include "passes/rewrite.h"
#include "runtime/executor.h"

namespace offramp {
namespace {

/// Adds 1 to the result of one node. If `needs_fusion`, only while its operand stays inside.
class FaultyBackend final : public Backend {
 public:
  std::string_view name() const override { return "faulty"; }
  Support supports(const Node& /*node*/) const override { return accepted(); }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& context) const override {
    ++builds;
    Rule plant = [&](Builder& b, const Node& node, const Node& original) {
      const Value* operand = original.input(0);
      const bool is_fused = operand->producer != nullptr &&
                            std::ranges::count(region->outputs(), operand, &Output::value) == 0;
      const Value* result = b.apply(node.op, node.inputs).at(0);
      const bool is_wrong = node.source->name == victim && (is_fused || !needs_fusion);
      return Values{is_wrong ? b.add(result, 1) : result};
    };
    const Rewrite how = {[&](const Graph&) { return plant; }};
    return reference::backend()->compile(std::make_shared<Graph>(rewrite(*region, how)), context);
  }

  std::string victim;
  bool needs_fusion = false;
  mutable int builds = 0;
};

class Divergence : public testing::Test {
 protected:
  /// 50 residual blocks of four nodes, named n1 to n200.
  static Graph blocks() {
    std::string text = R"(size n  %v0 = input "x" : float32[n])";
    for (int index = 1; index <= 200; ++index) {
      const std::array calls = {
          fmt::format("binary{{kind=add}}(%v{}, %v{})", index - 1, index - 4),
          fmt::format("unary{{kind=sin}}(%v{})", index - 1),
          fmt::format("unary{{kind=tanh}}(%v{})", index - 1),
          fmt::format("binary{{kind=mul}}(%v{}, %v{})", index - 1, index - 2),
      };
      text += fmt::format(R"( %v{0} = {1} @{{name="n{0}", location="net.py:{0}"}})", index,
                          calls[index % 4]);
    }
    return parse(text + R"( output "y" = %v200)");
  }

  NamedTensors run(const Graph& part, const NamedTensors& inputs) const {
    const Compilation compiled = compile_graph(part, {}, {{backend, reference::backend()}});
    return Executor(compiled.plan, {}).run(inputs);
  }

  std::optional<TestCase> search(const Graph& graph) const {
    const Suspect suspect = [this](const auto&... given) { return run(given...); };
    return find_divergence(graph, {{"x", floats({0.01F, 0.5F, -1, 2})}}, suspect, {0, 1e-4},
                           {reference::backend()});
  }

  static std::vector<std::string> names(const std::optional<TestCase>& found) {
    std::vector<std::string> all;
    for (const Node* node : found ? found->nodes : NodeList()) all.push_back(node->source->name);
    return all;
  }

  std::shared_ptr<FaultyBackend> backend = std::make_shared<FaultyBackend>();
};

TEST_F(Divergence, ASoundBackEndIsNotBlamed) { EXPECT_FALSE(search(blocks())); }

TEST_F(Divergence, OneNodeOfTwoHundredIsNamed) {
  const Graph graph = blocks();
  for (const char* victim : {"n1", "n66", "n137", "n200"}) {
    backend->victim = victim;
    backend->builds = 0;
    EXPECT_THAT(names(search(graph)), ElementsAre(victim));
    EXPECT_LE(backend->builds, 20);
  }
}

TEST_F(Divergence, AFaultOfFusionKeepsItsNeighbours) {
  backend->victim = "n139";
  backend->needs_fusion = true;
  const Graph graph = blocks();
  EXPECT_THAT(names(search(graph)), ElementsAre("n138", "n139"));
}

TEST_F(Divergence, TheSubgraphGetsTheSizesThatItsInputsLack) {
  backend->victim = "late";
  const Graph graph = parse(R"(size n  %x = input "x" : float32[n]
    %twice = concat(%x, %x)  %y = unary{kind=neg}(%twice) @{name="late"}  output "y" = %y)");
  const std::optional<TestCase> found = search(graph);
  ASSERT_THAT(names(found), ElementsAre("late"));
  EXPECT_EQ(elements<float>(found->expected.at(0).second).at(3), -2);
  EXPECT_EQ(elements<float>(run(found->graph, found->inputs).at(0).second).at(3), -1);
}

}  // namespace
}  // namespace offramp
