#include <random>

#include "helpers.h"

namespace offramp {
namespace {

Size a() { return Size::symbol("a"); }
Size b() { return Size::symbol("b"); }

/// An expression, and its value worked out with plain integers.
struct Sample {
  Size size;
  std::int64_t value = 0;
};

Sample draw(std::mt19937& random, const Bindings& bindings, int depth) {
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
  if (depth == 0) {
    const std::int64_t number = below(13) - 4;
    const std::string name = below(2) == 0 ? "a" : "b";
    return below(3) == 0 ? Sample{number, number} : Sample{Size::symbol(name), bindings.at(name)};
  }
  const auto [x, i] = draw(random, bindings, depth - 1);
  const auto [y, j] = draw(random, bindings, static_cast<int>(below(depth)));
  const std::int64_t divisor = 1 + below(6);
  const double quotient = static_cast<double>(i) / static_cast<double>(divisor);
  const std::vector<Sample> choices = {
      {x + y, i + j},
      {x - y, i - j},
      {x * y, i * j},
      {min(x, y), std::min(i, j)},
      {max(x, y), std::max(i, j)},
      {floor_div(x, divisor), std::llround(std::floor(quotient))},
      {ceil_div(x, divisor), std::llround(std::ceil(quotient))},
  };
  return choices[random() % choices.size()];
}

TEST(Sizes, AlgebraSimplificationAndBoundsAgreeWithIntegers) {
  Symbols symbols;
  symbols.declare("a", {0, 9});
  symbols.declare("b", {2, 5});
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const Bindings bindings = {{"a", random() % 10}, {"b", 2 + random() % 4}};
    const auto [size, value] = draw(random, bindings, 3);
    SCOPED_TRACE(fmt::format("{} with {}", size, bindings));
    ASSERT_EQ(size.evaluate(bindings), value);
    ASSERT_EQ(symbols.simplify(size).evaluate(bindings), value);
    ASSERT_LE(symbols.bounds(size).min, value);
    ASSERT_GE(symbols.bounds(size).max, value);
  }
}

TEST(Sizes, ThoseEqualByAlgebraCompareEqual) {
  EXPECT_EQ((a() + 1) * (a() - 1), a() * a() - 1);
  EXPECT_EQ(floor_div(a() * b() * 12, 4), b() * 3 * a());
  EXPECT_NE(floor_div(a(), 2) * 2, a());
}

TEST(Sizes, OverflowIsAnError) {
  EXPECT_THROW((a() * a() * a()).evaluate({{"a", kMaxExtent}}), Error);
}

TEST(Symbols, WhatWasAssumedIsCheckedAtEachCall) {
  Symbols symbols;
  symbols.unify(symbols.declare("a") * 2, symbols.declare("b"), "the two lengths");
  EXPECT_NO_THROW(symbols.check({{"a", 3}, {"b", 6}}));
  EXPECT_THAT(error_of([&] { symbols.check({{"a", 3}, {"b", 7}}); }), HasSubstr("the two lengths"));
}

TEST(Symbols, WhatCanNeverHoldFailsAtOnce) {
  Symbols symbols;
  EXPECT_THROW(symbols.unify(symbols.declare("a", {1, 4}), 5, "the two lengths"), Error);
}

}  // namespace
}  // namespace offramp
