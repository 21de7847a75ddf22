#include "import/torch/expression.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "support/error.h"

namespace offramp::torch {
namespace {

using Kind = Expression::Kind;

struct Infix {
  std::string_view token;
  std::string_view function;
  int precedence = 0;
};

// A token comes before any that it starts with.
constexpr auto kInfixes = std::to_array<Infix>({{"or ", "Or", 1},
                                                {"and ", "And", 2},
                                                {"==", "Equality", 4},
                                                {"!=", "Unequality", 4},
                                                {"<=", "LessThan", 4},
                                                {">=", "GreaterThan", 4},
                                                {"<", "StrictLessThan", 4},
                                                {">", "StrictGreaterThan", 4},
                                                {"+", "Add", 5},
                                                {"-", "Sub", 5},
                                                {"**", "Pow", 8},
                                                {"*", "Mul", 6},
                                                {"//", "FloorDiv", 6},
                                                {"/", "IntTrueDiv", 6},
                                                {"%", "Mod", 6}});
constexpr int kNotPrecedence = 3;
constexpr int kSignPrecedence = 7;

// This also bounds the depth of the tree, which is walked recursively.
constexpr int kMaxParts = 1000;

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Expression parse() {
    Expression whole = expression(0);
    require(peek() == '\0' || peek() == '#', "text is left over");
    return whole;
  }

 private:
  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool accept(std::string_view token) {
    if (peek() == '\0' || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { require(accept(token), "{} is missing", token); }

  std::string take(std::size_t count) {
    require(count > 0 && count <= rest_.size(), "it ends too soon");
    std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(count);
    return taken;
  }

  std::string word() {
    const auto belongs = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
    return take(std::ranges::find_if_not(rest_, belongs) - rest_.begin());
  }

  std::string number() {
    std::string digits = word();
    if (rest_.starts_with('.')) {
      digits += take(1);
      digits += word();
    }
    if (!digits.ends_with('e')) return digits;
    digits += take(1);
    return digits + word();
  }

  /// A number, or what lies between quotes.
  std::string literal() {
    const char quote = peek();
    if (quote != '\'' && quote != '"') return number();
    take(1);
    std::string text = take(rest_.find(quote));
    take(1);
    return text;
  }

  Expression expression(int precedence) {
    require(++parts_ <= kMaxParts, "it is too long");
    Expression left = operand();
    while (peek() != '\0') {
      const auto infix = std::ranges::find_if(
          kInfixes, [&](const Infix& candidate) { return rest_.starts_with(candidate.token); });
      if (infix == kInfixes.end() || infix->precedence <= precedence) break;
      take(infix->token.size());
      Expression joined = {Kind::Function, std::string(infix->function)};
      joined.operands.push_back(std::move(left));
      joined.operands.push_back(expression(infix->precedence));
      left = std::move(joined);
    }
    return left;
  }

  Expression operand() {
    if (accept("not ")) return {Kind::Function, "Not", {expression(kNotPrecedence)}};
    if (accept("-")) {
      return {Kind::Function, "Sub", {{Kind::Number, "0"}, expression(kSignPrecedence)}};
    }
    if (accept("(")) {
      Expression inner = expression(0);
      expect(")");
      return inner;
    }
    if (is_digit(peek())) return {Kind::Number, number()};
    std::string name = path();
    return accept("(") ? call(std::move(name)) : Expression{Kind::Name, std::move(name)};
  }

  std::string path() {
    std::string name = word();
    while (true) {
      if (accept("()")) {
        name += "()";
      } else if (accept(".")) {
        name += "." + word();
      } else if (accept("[")) {
        name += "." + literal();
        expect("]");
      } else {
        return name;
      }
    }
  }

  Expression call(std::string function) {
    if (function == "Symbol" || function == "Float") {
      Expression leaf = {function == "Symbol" ? Kind::Name : Kind::Number, literal()};
      // Only keywords follow, such as `positive=True`.
      take(rest_.find(')') + 1);
      return leaf;
    }
    Expression result = {Kind::Function, std::move(function)};
    do {
      result.operands.push_back(expression(0));
    } while (accept(","));
    expect(")");
    return result;
  }

  std::string_view rest_;
  int parts_ = 0;
};

void collect_names(const Expression& expression, std::set<std::string>& names) {
  if (expression.kind == Kind::Name) names.insert(expression.text);
  for (const Expression& operand : expression.operands) collect_names(operand, names);
}

}  // namespace

std::optional<Expression> parse_expression(std::string_view text) {
  try {
    return Parser(text).parse();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::set<std::string> symbols_in(std::string_view text) {
  std::set<std::string> names;
  if (const std::optional<Expression> parsed = parse_expression(text))
    collect_names(*parsed, names);
  return names;
}

std::optional<std::string> sole_symbol(std::string_view text) {
  if (!text.starts_with("Symbol(")) return std::nullopt;
  const std::optional<Expression> parsed = parse_expression(text);
  return parsed && parsed->kind == Kind::Name ? std::optional(parsed->text) : std::nullopt;
}

}  // namespace offramp::torch
