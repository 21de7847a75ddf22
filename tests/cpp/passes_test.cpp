#include "passes/passes.h"

#include "fold/constants.h"
#include "helpers.h"

namespace offramp::passes {
namespace {

void expect_rewrite(Graph (*pass)(const Graph&), const std::string& inputs,
                    const std::string& before, const std::string& after) {
  const auto whole = [&](const std::string& nodes) {
    return parse(inputs + '\n' + nodes + "\noutput \"y\" = %y");
  };
  EXPECT_EQ(outline(remove_dead_code(pass(whole(before)))), outline(whole(after)));
}

void expect_unchanged(Graph (*pass)(const Graph&), const std::string& inputs,
                      const std::string& nodes) {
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

TEST(Origins, ReplayAFoldedConstantOnOtherWeights) {
  const Graph graph = optimize(parse(kImage + convolution_and_norm("%y") + R"(output "y" = %y)"));
  const Origin& origin = *graph.nodes().at(0).input(1)->constant.value().origin;
  const Tensor replayed = replay(origin, {{"w", floats({10, -1}).reshaped({1, 1, 2})}});
  EXPECT_THAT(elements<float>(replayed), ElementsAre(30, -3));
  EXPECT_THAT(error_of([&] { replay(origin, {}); }), HasSubstr(R"(the weight "w")"));
}

}  // namespace
}  // namespace offramp::passes
