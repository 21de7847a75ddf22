#include "passes/passes.h"

#include "fold/constants.h"
#include "helpers.h"

namespace offramp::passes {
namespace {

Graph run(Graph (*pass)(const Graph&), const Graph& graph) { return pass(graph); }
Graph run(Graph (*pass)(const Graph&, const Options&), const Graph& graph) {
  return pass(graph, {});
}

void expect_rewrite(auto pass, const std::string& inputs, const std::string& before,
                    const std::string& after) {
  const auto whole = [&](const std::string& nodes) {
    return parse(inputs + '\n' + nodes + "\noutput \"y\" = %y");
  };
  EXPECT_EQ(outline(remove_dead_code(run(pass, whole(before)))), outline(whole(after)));
}

void expect_unchanged(auto pass, const std::string& inputs, const std::string& nodes) {
  expect_rewrite(pass, inputs, nodes, nodes);
}

constexpr const char* kMatrix = R"(size n  %x = input "x" : float32[n, 6])";

TEST(DeadCode, Goes) {
  expect_rewrite(remove_dead_code, kMatrix, "%a = unary(%x)  %b = unary(%a)  %y = binary(%x, %x)",
                 "%y = binary(%x, %x)");
}

TEST(CommonSubexpressions, AreComputedOnce) {
  expect_rewrite(remove_common_subexpressions, kMatrix,
                 "%a = unary{kind=exp}(%x)  %b = unary{kind=exp}(%x)  %y = binary(%a, %b)",
                 "%a = unary{kind=exp}(%x)  %y = binary(%a, %a)");
  expect_unchanged(remove_common_subexpressions, kMatrix,
                   "%a = unary{kind=exp}(%x)  %b = unary{kind=log}(%x)  %y = binary(%a, %b)");
}

TEST(CommonSubexpressions, AreFoundBehindOthers) {
  expect_rewrite(remove_common_subexpressions, kMatrix,
                 R"(%a, %i = top_k{k=1, axis=1}(%x)  %b, %j = top_k{k=1, axis=1}(%x)
                    %c = unary(%i)  %d = unary(%j)  %y = binary(%c, %d))",
                 "%a, %i = top_k{k=1, axis=1}(%x)  %c = unary(%i)  %y = binary(%c, %c)");
}

TEST(Optimize, BuildsNothingIfThereIsNothingToDo) {
  const Graph graph =
      parse(kMatrix + std::string(R"( %y = unary{kind=tanh}(%x)  output "y" = %y)"));
  EXPECT_TRUE(optimize(graph.share()).shares_nodes_with(graph));
}

TEST(Fold, ComputesWhatDependsOnConstantsAlone) {
  expect_rewrite(fold, kMatrix,
                 "%a = constant float32[1, 1] [9]  %b = unary{kind=sqrt}(%a)  %y = binary(%x, %b)",
                 "%b = constant float32[1, 1] [3]  %y = binary(%x, %b)");
}

TEST(Fold, EvaluatesShapeArithmetic) {
  expect_rewrite(fold, kMatrix,
                 R"(%shape = sizes{values=[n, 6], shape=[2]}()
                    %order = constant int64[2] [1, 0]
                    %swapped = gather(%shape, %order)
                    %y = binary{kind=mul}(%shape, %swapped))",
                 "%y = sizes{values=[n * 6, n * 6], shape=[2]}()");
}

TEST(Fold, LeavesALargeBroadcastToBeComputed) {
  expect_unchanged(fold, "", "%a = constant float32[1] [1]  %y = broadcast{shape=[1000000]}(%a)");
}

TEST(SimplifyMovement, MergesChains) {
  expect_rewrite(simplify_movement, kMatrix,
                 R"(%a = transpose{order=[1, 0]}(%x)
                    %b = transpose{order=[1, 0]}(%a)
                    %c = reshape{shape=[n, 2, 3]}(%b)
                    %y = reshape{shape=[n * 6]}(%c))",
                 "%y = reshape{shape=[n * 6]}(%x)");
}

TEST(SimplifyMovement, LeavesBroadcastsToElementwiseOperators) {
  expect_rewrite(simplify_movement, std::string(kMatrix) + R"(%row = input "row" : float32[1, 6])",
                 "%rows = broadcast{shape=[n, 6]}(%row)  %y = binary(%x, %rows)",
                 "%y = binary(%x, %row)");
}

TEST(SimplifyMovement, CancelsReshapesAroundArithmetic) {
  expect_rewrite(simplify_movement, kMatrix,
                 R"(%a = reshape{shape=[1, n, 6]}(%x)
                    %b = unary{kind=exp}(%a)
                    %y = reshape{shape=[n, 6]}(%b))",
                 "%y = unary{kind=exp}(%x)");
}

TEST(SimplifyArithmetic, DropsOnlyTheRoundTripsThatLoseNothing) {
  const auto through = [](const char* dtype) {
    return fmt::format("%a = cast{{to={}}}(%x)  %b = cast{{to=float32}}(%a)  %y = unary(%b)",
                       dtype);
  };
  expect_rewrite(simplify_arithmetic, kMatrix, through("float64"), "%y = unary(%x)");
  expect_unchanged(simplify_arithmetic, kMatrix, through("bfloat16"));
  expect_unchanged(simplify_arithmetic, kMatrix, through("int64"));
}

TEST(Gelu, IsFoundWithConstantsRoundedToItsType) {
  const auto spelled = [](const char* dtype) {
    return fmt::format(R"(%root = constant {0}[1] [1.4140625]
      %one = constant {0}[1] [1]  %half = constant {0}[1] [0.5]
      %a = binary{{kind=div}}(%x, %root)  %b = unary{{kind=erf}}(%a)  %c = binary(%b, %one)
      %d = binary{{kind=mul}}(%x, %c)  %y = binary{{kind=mul}}(%d, %half))",
                       dtype);
  };
  expect_rewrite(recognize_gelu, R"(%x = input "x" : bfloat16[4])", spelled("bfloat16"),
                 "%y = gelu(%x)");
  expect_unchanged(recognize_gelu, R"(%x = input "x" : float32[4])", spelled("float32"));
}

constexpr const char* kHeads = R"(%x = input "x" : float32[1, 1, 2, 4])";

TEST(Attention, IsFoundBehindTheGuardOfASafeSoftmax) {
  expect_rewrite(recognize_attention,
                 std::string(kHeads) + R"(%m = input "m" : float32[1, 1, 2, 2])",
                 R"(%t = transpose{order=[0, 1, 3, 2]}(%x)  %s = matmul(%x, %t)  %a = binary(%s, %m)
                    %low = constant float32[1, 1, 1, 1] [-inf]
                    %zero = constant float32[1, 1, 1, 1] [0]
                    %hidden = compare{kind=equal}(%a, %low)
                    %blind = reduce{kind=min, axes=[3]}(%hidden)
                    %p = softmax{axis=3}(%a)  %g = select(%blind, %zero, %p)  %y = matmul(%g, %x))",
                 "%y = attention(%x, %x, %x, %m)");
}

TEST(Attention, KeepsOfAMaskWhatIsNotCausal) {
  const std::string inputs = std::string(kHeads) + R"(%m = input "m" : bool[1, 1, 1, 2])";
  const auto masked = [](const char* op) {
    return fmt::format(R"(%causal = constant bool[1, 1, 2, 2] [1, 0, 1, 1]
      %both = binary{{kind=and}}(%causal, %m)  %y = {}(%x, %x, %x, %both))",
                       op);
  };
  expect_rewrite(simplify_attention, inputs, masked("attention"),
                 "%y = attention{look_ahead=0, hiding=add}(%x, %x, %x, %m)");
  expect_unchanged(simplify_attention, inputs, masked("attention{look_ahead=1}"));
}

TEST(Truncate, LeavesAFunctionTheTypesThatItWasMadeFor) {
  const auto to_int32 = [](const Graph& graph) {
    return truncate(graph, DType::Int64, DType::Int32);
  };
  expect_unchanged(+to_int32, R"(%x = input "x" : int64[4])",
                   R"(%y = opaque{function="f", results=[int64[4]]}(%x))");
}

TEST(UnifySizes, GivesEqualSizesOneSymbol) {
  const Graph graph = unify_sizes(parse(R"(size a  size b
    %x = input "x" : float32[a]  %y = input "y" : float32[b]
    %z = binary(%x, %y)  output "z" = %z)"));
  EXPECT_EQ(graph.inputs()[0]->shape(), graph.inputs()[1]->shape());
}

constexpr const char* kImage = R"(%x = input "x" : float32[1, 1, 4])";
constexpr const char* kWindow = "{strides=[1], dilations=[1], pads_before=[0], pads_after=[0]}";

std::string convolution_and_norm(const std::string& result) {
  return fmt::format(R"($w = weight "w" : float32[1, 1, 2]
    %w = constant float32[1, 1, 2] [1, 2] from $w
    %c = convolution{}(%x, %w)
    %scale = constant float32[1] [6]  %bias = constant float32[1] [1]
    %mean = constant float32[1] [5]  %variance = constant float32[1] [3]
    {} = batch_norm{{epsilon=1}}(%c, %scale, %bias, %mean, %variance))",
                     kWindow, result);
}

TEST(BatchNorm, FoldsIntoAConvolution) {
  expect_rewrite(fold_batch_norm, kImage, convolution_and_norm("%y"),
                 fmt::format("%w = constant float32[1, 1, 2] [3, 6]  %b = constant float32[1] [-14]"
                             "%y = convolution{}(%x, %w, %b)",
                             kWindow));
}

TEST(BatchNorm, StaysIfTheConvolutionHasAnotherReader) {
  expect_unchanged(fold_batch_norm, kImage, convolution_and_norm("%n") + "%y = binary(%c, %n)");
}

std::vector<std::string> weights_behind(const Value* value) {
  std::set<const Origin*> seen;
  std::vector<const Origin*> origins;
  collect_origins(*value->constant.value().origin, seen, origins);
  std::vector<std::string> names;
  for (const Origin* origin : origins) {
    if (origin->weight) names.push_back(*origin->weight);
  }
  return names;
}

TEST(Origins, OutlastAFoldedNorm) {
  const Graph graph = optimize(parse(kImage + convolution_and_norm("%y") + R"(output "y" = %y)"));
  EXPECT_THAT(weights_behind(graph.nodes().at(0).input(1)), ElementsAre("w"));
}

TEST(Origins, OutlastMergedWeights) {
  const Graph graph = optimize(parse(R"(%x = input "x" : float32[2, 1]
    $u = weight "u" : float32[1, 8]  %u = constant float32[1, 8] [1, 1, 1, 1, 1, 1, 1, 1] from $u
    %v = constant float32[1, 8] [2, 2, 2, 2, 2, 2, 2, 2]
    %a = matmul(%x, %u)  %b = matmul(%x, %v)  output "a" = %a  output "b" = %b)"));
  EXPECT_THAT(weights_behind(graph.nodes().at(0).input(1)), ElementsAre("u"));
}

}  // namespace
}  // namespace offramp::passes
