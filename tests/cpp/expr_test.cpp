#include "backends/cuda/codegen/expr.h"

#include <gtest/gtest.h>

namespace offramp::cuda {
namespace {

Expr integer(const char* name) { return Expr::outer(CType::Index, name); }

TEST(Expr, HasOnlyTheParenthesesThatItNeeds) {
  const Expr a = integer("a");
  const Expr b = integer("b");
  EXPECT_EQ(to_text(a * 2 + b - 3), "a * 2 + b - 3");
  EXPECT_EQ(to_text(a - (b - 3)), "a - (b - 3)");
  EXPECT_EQ(to_text(a / (b * 2)), "a / (b * 2)");
  EXPECT_EQ(to_text(equal(a & b, 0)), "(a & b) == 0");
  EXPECT_EQ(to_text(-Expr(-1)), "-(-1)");
  EXPECT_EQ(to_text(choose(a < b, a, b) + 1), "(a < b ? a : b) + 1");
}

TEST(Expr, FoldsIntegersAndConditionsButNotFloats) {
  const Expr a = integer("a");
  EXPECT_EQ(a * 1 + 0, a);
  EXPECT_EQ(true && a < 3, a < 3);
  EXPECT_TRUE((a < 3 && Expr(2) < 1).is(false));
  EXPECT_EQ(choose(equal(2, 2), a, 0), a);
  EXPECT_EQ(to_text(Expr(1 << 30) * 4), "4294967296LL");
  // Adding zero changes the sign of a negative zero.
  EXPECT_EQ(to_text(Expr::outer(CType::Float, "x") + 0), "x + 0");
}

TEST(Expr, KnowsItsTypeAndWhatItUses) {
  const Expr a = integer("a");
  const Expr x = Expr::local(CType::Float, "x");
  EXPECT_EQ((a + 1).type(), CType::Index);
  EXPECT_EQ((x / a).type(), CType::Float);
  EXPECT_EQ(as(CType::Index, a), a);
  EXPECT_EQ(to_text(choose(true, 0, x)), "float(0)");
  EXPECT_FALSE(call(CType::Index, "v1", {a}).uses_locals());
  EXPECT_TRUE(call(CType::Index, "f", {a, -x}).uses_locals());
}

}  // namespace
}  // namespace offramp::cuda
