#include "passes/match.h"

#include "helpers.h"
#include "passes/passes.h"
#include "passes/replace.h"

namespace offramp::match {
namespace {

using enum ops::BinaryKind;
using ops::UnaryKind;

Graph graph_of(const std::string& nodes) {
  return parse(R"(%x = input "x" : float32[2]  %two = constant float32[1] [2] )" + nodes +
               R"( output "y" = %y)");
}

TEST(Pattern, TriesBothOrdersOnlyWhereThatIsSound) {
  const Graph graph = graph_of("%a = binary{kind=mul}(%two, %x)  %y = binary{kind=div}(%two, %a)");
  const Value* y = graph.outputs()[0].value;
  const Value* x = nullptr;
  double factor = 0;
  EXPECT_FALSE(scaled(any(x), factor)(y));
  ASSERT_TRUE(binary(Div, equals(2), scaled(any(x), factor))(y));
  EXPECT_EQ(x, graph.inputs()[0]);
  EXPECT_EQ(factor, 2);
}

TEST(Pattern, FindsOneValueAgainBehindACast) {
  const Graph graph = graph_of(R"(%wide = cast{to=float64}(%x)  %back = cast{to=float32}(%wide)
                                  %square = binary{kind=mul}(%x, %back)
                                  %y = binary{kind=mul}(%x, %square))");
  const Value* y = graph.outputs()[0].value;
  const Value* x = nullptr;
  const Pattern square = binary(Mul, any(x), again(x));
  EXPECT_FALSE(square(y));
  EXPECT_TRUE(square(y->producer->input(1)));
}

struct DoubleNegation : passes::Replacement {
  const Value* x = nullptr;

  Pattern pattern() { return unary(UnaryKind::Neg, unary(UnaryKind::Neg, any(x)) && unshared()); }
  const Value* replace(Builder& /*b*/, const Value* /*matched*/) const { return x; }
};

TEST(Replacement, SeesWhatEarlierOnesMade) {
  const Graph graph = graph_of(R"(%a = unary{kind=neg}(%x)  %b = unary{kind=neg}(%a)
                                  %c = unary{kind=neg}(%b)  %d = unary{kind=neg}(%c)
                                  %y = binary(%d, %two))");
  EXPECT_EQ(outline(passes::remove_dead_code(passes::replace_matches<DoubleNegation>(graph))),
            outline(graph_of("%y = binary(%x, %two)")));
}

TEST(Replacement, BuildsNothingIfNothingMatches) {
  const Graph graph =
      graph_of("%a = unary{kind=neg}(%x)  %b = unary{kind=neg}(%a)  %y = binary(%a, %b)");
  EXPECT_TRUE(passes::replace_matches<DoubleNegation>(graph).shares_nodes_with(graph));
}

}  // namespace
}  // namespace offramp::match
