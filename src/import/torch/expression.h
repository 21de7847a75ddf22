#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace offramp::torch {

/// An archive has expressions in two forms, and both are Python: sympy's, such as
/// `Mul(Integer(2), Symbol('s0', integer=True))`, and guards, such as `L['x'].size()[0] % 2 == 0`.
/// Both parse to sympy's functions, so that `a % b` is `Mod(a, b)`.
struct Expression {
  enum class Kind { Number, Name, Function };

  Kind kind = Kind::Function;

  /// The digits, the function, or the name. `L['x'].size()[0]` is the name "L.x.size().0".
  std::string text;
  std::vector<Expression> operands = {};
};

/// Nothing if it uses more of Python than that.
std::optional<Expression> parse_expression(std::string_view text);

/// The names in it. None if it cannot be parsed.
std::set<std::string> symbols_in(std::string_view text);

/// The name, if the text is one of sympy's symbols and nothing else.
std::optional<std::string> sole_symbol(std::string_view text);

}  // namespace offramp::torch
