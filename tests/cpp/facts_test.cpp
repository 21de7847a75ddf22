#include "helpers.h"
#include "ir/define_op.h"
#include "ops/builder.h"
#include "partition/flops.h"
#include "passes/passes.h"
#include "passes/rows/independence.h"

namespace offramp {
namespace {

// No pass has heard of these two.

struct Silent {
  static constexpr std::string_view name = "silent";

  Types infer(Operands& in) const { return {in[0]}; }
};

struct Forthcoming : Silent {
  static constexpr std::string_view name = "forthcoming";

  Facts facts() const { return kElementwise; }
  Flops flops(const Node& node) const { return flops_over(node.output()->shape(), {5}); }
};

template <class T>
Graph between_transposes() {
  static const OpDefinition definition = define_op<T>();
  Graph graph;
  Builder b(graph);
  const Value* x = graph.add_input("x", {DType::Float32, {graph.symbols().declare("n"), 3}});
  const Values y = b.apply(Op(definition, std::make_shared<T>()), {b.transpose(x, {1, 0})});
  graph.add_output("y", b.transpose(y[0], {1, 0}));
  return graph;
}

TEST(Facts, ThatAreNotStatedAreNotAssumed) {
  const Graph graph = passes::optimize(between_transposes<Silent>());
  ASSERT_EQ(graph.nodes().size(), 3);
  EXPECT_FALSE(graph.nodes()[1].op.facts().suits_16_bits);
  EXPECT_TRUE(passes::find_dependent_rows(graph).contains("y"));
  EXPECT_EQ(count_flops(graph.nodes()[1], {{"n", 2}}), 6);
}

TEST(Facts, ReachThePasses) {
  const Graph graph = passes::optimize(between_transposes<Forthcoming>());
  ASSERT_EQ(graph.nodes().size(), 1);
  EXPECT_TRUE(passes::find_dependent_rows(graph).empty());
  EXPECT_EQ(count_flops(graph.nodes()[0], {{"n", 2}}), 30);
}

}  // namespace
}  // namespace offramp
