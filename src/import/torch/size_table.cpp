#include "import/torch/size_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "import/torch/expression.h"

namespace offramp::torch {
namespace {

using Kind = Expression::Kind;
using Relation = Requirement::Relation;

/// Floats in an expression become fractions, which rounding turns into sizes again.
struct Fraction {
  Size top;
  Size bottom = 1;  ///< Positive.

  Size floor() const { return floor_div(top, bottom); }
  Size ceil() const { return ceil_div(top, bottom); }

  const Size& whole() const {
    require(bottom == 1, "it is not an integer");
    return top;
  }
};

Fraction operator+(const Fraction& x, const Fraction& y) {
  return {x.top * y.bottom + y.top * x.bottom, x.bottom * y.bottom};
}
Fraction operator-(const Fraction& x, const Fraction& y) { return x + Fraction{-y.top, y.bottom}; }
Fraction operator*(const Fraction& x, const Fraction& y) {
  return {x.top * y.top, x.bottom * y.bottom};
}

/// 1 if `x` is positive, and else 0.
Size is_positive(const Size& x) { return min(max(x, 0), 1); }

bool is_any(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Fails on whatever cannot be stated in sizes. Truth is 1 and falsehood 0.
class Evaluator {
 public:
  /// A fraction such as 7/10 for 0.7 rounds differently from the float, though only at ties.
  enum class Floats { Exact, Nearest };

  Evaluator(NameLookup lookup, Floats floats) : lookup_(std::move(lookup)), floats_(floats) {}

  Fraction evaluate(const Expression& expression) const {
    if (expression.kind == Kind::Number) return number(expression.text);
    if (expression.kind == Kind::Name) return {name(expression.text)};
    if (const std::optional<Requirement> relation = compare(expression)) {
      const Size excess = relation->left - relation->right;
      const bool is_equality = relation->relation == Relation::Equal;
      return {1 - is_positive(is_equality ? max(excess, -excess) : excess)};
    }
    Fraction result = evaluate(expression.operands.at(0));
    if (expression.operands.size() == 1) return unary(expression.text, result);
    for (const Expression& next : std::span(expression.operands).subspan(1)) {
      result = binary(expression.text, result, evaluate(next));
    }
    return result;
  }

  void collect_requirements(const Expression& condition, std::vector<Requirement>& all) const {
    if (condition.kind == Kind::Function && condition.text == "And") {
      for (const Expression& part : condition.operands) collect_requirements(part, all);
    } else if (std::optional<Requirement> relation = compare(condition)) {
      all.push_back(*std::move(relation));
    } else {
      all.push_back({1, Relation::AtMost, evaluate(condition).whole(), {}});
    }
  }

 private:
  Size name(const std::string& text) const {
    if (is_any(text, {"true", "True"})) return 1;
    if (is_any(text, {"false", "False"})) return 0;
    const std::optional<Size> size = lookup_(text);
    if (!size) fail("{} is not known", text);
    return *size;
  }

  Fraction number(const std::string& text) const {
    constexpr std::int64_t kMaxBottom = 4096;
    const char* end = text.data() + text.size();
    std::int64_t integer = 0;
    const auto [stop, error] = std::from_chars(text.data(), end, integer);
    if (stop == end && error == std::errc()) return {integer};
    double real = NAN;
    std::from_chars(text.data(), end, real);
    for (std::int64_t bottom = 1; bottom <= kMaxBottom && std::abs(real) <= kMaxExtent;
         bottom += floats_ == Floats::Exact ? bottom : 1) {
      const double top = std::round(real * static_cast<double>(bottom));
      if (top / static_cast<double>(bottom) == real)
        return {static_cast<std::int64_t>(top), bottom};
    }
    fail("{} is not a simple fraction", text);
  }

  std::optional<Requirement> compare(const Expression& expression) const {
    const std::string& function = expression.text;
    const bool compares = function.ends_with("Than") || function.ends_with("quality");
    if (!compares || expression.operands.size() != 2) return std::nullopt;
    const Fraction x = evaluate(expression.operands[0]);
    const Fraction y = evaluate(expression.operands[1]);
    Size left = x.top * y.bottom;
    Size right = y.top * x.bottom;
    if (function == "Equality") return Requirement{left, Relation::Equal, right, {}};
    if (function == "Unequality") {
      return Requirement{1, Relation::AtMost, max(left - right, right - left), {}};
    }
    if (function.ends_with("GreaterThan")) std::swap(left, right);
    return Requirement{
        left + (function.starts_with("Strict") ? 1 : 0), Relation::AtMost, right, {}};
  }

  static Fraction unary(std::string_view function, const Fraction& x) {
    if (is_any(function, {"Integer", "Identity", "ToFloat", "float", "torch.sym_float"})) return x;
    if (is_any(function, {"FloorToInt", "floor", "math.floor"})) return {x.floor()};
    if (is_any(function, {"CeilToInt", "ceiling", "math.ceil"})) return {x.ceil()};
    if (is_any(function, {"TruncToInt", "TruncToFloat", "math.trunc", "int"})) {
      return {max(x.floor(), 0) + min(x.ceil(), 0)};
    }
    if (is_any(function, {"Abs", "abs"})) return {max(x.top, -x.top), x.bottom};
    require(function == "Not", "{} is not known", function);
    return {1 - x.whole()};
  }

  Fraction binary(std::string_view function, const Fraction& x, const Fraction& y) const {
    // In floats, `n * (800 / n)` is sometimes below 800.
    const bool is_rounded = !x.bottom.is_constant() || !y.bottom.is_constant();
    require(floats_ == Floats::Nearest || !is_rounded || !is_any(function, {"Add", "Sub", "Mul"}),
            "it is rounded twice");
    if (function == "Add") return x + y;
    if (function == "Sub") return x - y;
    if (function == "Mul") return x * y;
    if (is_any(function, {"Pow", "PowByNatural", "FloatPow"}))
      return power(x, y.whole().constant());
    const Size left = x.top * y.bottom;
    const Size right = y.top * x.bottom;
    const Size common = x.bottom * y.bottom;
    if (is_any(function, {"Min", "min", "torch.sym_min", "And"})) return {min(left, right), common};
    if (is_any(function, {"Max", "max", "torch.sym_max", "Or"})) return {max(left, right), common};
    if (is_any(function, {"FloorDiv", "CleanDiv"})) return {floor_div(left, right)};
    if (function == "CeilDiv") return {ceil_div(left, right)};
    if (is_any(function, {"Mod", "PythonMod"})) {
      return {left - floor_div(left, right) * right, common};
    }
    require(is_any(function, {"Rational", "IntTrueDiv", "FloatTrueDiv"}), "{} is not known",
            function);
    const Size sign = 2 * is_positive(right) - 1;
    return {left * sign, right * sign};
  }

  static Fraction power(const Fraction& base, std::int64_t exponent) {
    constexpr std::int64_t kMaxExponent = 64;
    require(exponent >= 0 && exponent <= kMaxExponent, "the exponent is out of range");
    Fraction result = {1};
    while (exponent-- > 0) result = result * base;
    return result;
  }

  NameLookup lookup_;
  Floats floats_;
};

std::optional<Size> evaluate_with(const Extent& extent, const NameLookup& lookup) {
  if (const auto* fixed = std::get_if<std::int64_t>(&extent)) return *fixed;
  const std::optional<Expression> expression = parse_expression(std::get<std::string>(extent));
  if (!expression) return std::nullopt;
  try {
    return Evaluator(lookup, Evaluator::Floats::Exact).evaluate(*expression).whole();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

bool assume(Symbols& symbols, std::string_view condition, const NameLookup& lookup,
            const std::string& why) {
  const std::optional<Expression> expression = parse_expression(condition);
  if (!expression) return false;
  std::vector<Requirement> requirements;
  try {
    Evaluator(lookup, Evaluator::Floats::Nearest).collect_requirements(*expression, requirements);
  } catch (const Error&) {
    return false;
  }
  for (const Requirement& each : requirements) {
    symbols.require(
        {symbols.simplify(each.left), each.relation, symbols.simplify(each.right), why});
  }
  return true;
}

NameLookup SizeTable::lookup() const {
  return [this](const std::string& name) {
    const auto found = sizes_.find(name);
    return found == sizes_.end() ? std::nullopt : std::optional(found->second);
  };
}

std::optional<Size> SizeTable::evaluate(const Extent& extent) const {
  return evaluate_with(extent, lookup());
}

// A size may be derived from a symbol that stands nowhere alone, as in `2 * s0 + 1`.
void SizeTable::solve(const std::string& text, const Size& size) {
  std::set<std::string> unknown;
  const std::optional<Size> form = evaluate_with(text, [&](const std::string& name) {
    if (sizes_.contains(name)) return std::optional<Size>();
    unknown.insert(name);
    return std::optional(Size::symbol("unknown"));
  });
  if (!form || unknown.size() != 1 || form->terms().size() != 1) return;
  const std::int64_t scale = form->terms()[0].coefficient;
  if (*form != Size::symbol("unknown") * scale + form->offset()) return;
  sizes_[*unknown.begin()] = floor_div(size - form->offset(), scale);
}

Size SizeTable::match(Symbols& symbols, const Extent& extent, const Size& size,
                      std::string_view why) {
  std::optional<Size> recorded = evaluate(extent);
  if (!recorded) {
    solve(std::get<std::string>(extent), size);
    recorded = evaluate(extent);
  }
  if (!recorded || *recorded == size) return size;
  return symbols.unify(size, symbols.simplify(*recorded), why);
}

SymbolDef SizeTable::range_of(const Extent& extent) const {
  const auto* text = std::get_if<std::string>(&extent);
  const auto name = text != nullptr ? sole_symbol(*text) : std::nullopt;
  return name && program_.symbols.contains(*name) ? program_.symbols.at(*name) : SymbolDef();
}

std::int64_t SizeTable::example(const Extent& extent) const {
  static constexpr std::int64_t kOrdinary = 8;
  const std::optional<Size> value = evaluate_with(extent, [this](const std::string& name) {
    const auto found = program_.symbols.find(name);
    if (found == program_.symbols.end()) return std::optional<Size>(kOrdinary);
    return std::optional<Size>(found->second.example.value_or(kOrdinary));
  });
  return value.value_or(kOrdinary).constant();
}

Dims SizeTable::examples(const std::vector<Extent>& extents) const {
  Dims values;
  for (const Extent& extent : extents) values.push_back(example(extent));
  return values;
}

}  // namespace offramp::torch
