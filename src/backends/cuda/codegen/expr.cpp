#include "backends/cuda/codegen/expr.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>

#include "support/error.h"

namespace offramp::cuda {
namespace {

enum class Form { Constant, Word, Prefix, Infix, Choice, Subscript, Call, Braces, Lambda };

/// C++'s, from the loosest.
enum class Precedence {
  Choice,
  And,
  BitOr,
  BitXor,
  BitAnd,
  Equality,
  Order,
  Sum,
  Product,
  Prefix,
  Whole
};

}  // namespace

struct Expr::Tree {
  Form form;
  CType type;
  std::string text = {};  // A name, a literal or an operator's sign.
  Exprs operands = {};
  Precedence precedence = Precedence::Whole;
  std::int64_t value = 0;
  bool uses_locals = false;
  std::size_t hash = 0;
};

namespace {

bool is_constant(const Expr& expr) { return expr.tree().form == Form::Constant; }
bool is_real(const Expr& expr) {
  return expr.type() == CType::Float || expr.type() == CType::Double;
}

CType promoted(const Expr& left, const Expr& right) {
  return std::max({left.type(), right.type(), CType::Int32});
}

Expr prefix(const char* sign, CType type, const Expr& operand) {
  return Expr({Form::Prefix, type, sign, {operand}, Precedence::Prefix});
}

Expr infix(const Expr& left, const char* sign, const Expr& right, Precedence precedence) {
  const bool is_test = precedence == Precedence::And || precedence == Precedence::Equality ||
                       precedence == Precedence::Order;
  return Expr({Form::Infix,
               is_test ? CType::Bool : promoted(left, right),
               sign,
               {left, right},
               precedence});
}

/// Works it out if both are constants of 32 bits, whose result cannot overflow.
template <class Operation>
Expr folded(const Expr& left, const char* sign, const Expr& right, Precedence precedence) {
  if (!is_constant(left) || !is_constant(right) || promoted(left, right) != CType::Int32) {
    return infix(left, sign, right, precedence);
  }
  return Operation()(left.tree().value, right.tree().value);
}

bool is_neutral(const Expr& operand, std::int64_t neutral, const Expr& other) {
  return operand.is(neutral) && !is_real(other) && other.type() != CType::Bool;
}

/// In parentheses, unless it binds more tightly than `around`.
std::string enclosed(const Expr& expr, Precedence around) {
  return expr.tree().precedence > around ? to_text(expr) : fmt::format("({})", expr);
}

}  // namespace

std::string_view to_text(CType type) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"bool", "int32", "uint32", "Index", "int64", "uint64", "float", "double", "auto"});
  return kNames.at(static_cast<std::size_t>(type));
}

Expr::Expr(Tree tree) {
  tree.hash = std::hash<std::string>()(tree.text) + static_cast<std::size_t>(tree.value);
  for (const Expr& operand : tree.operands) {
    tree.uses_locals |= operand.uses_locals();
    tree.hash = tree.hash * 1000003 ^ operand.tree().hash;
  }
  tree_ = std::make_shared<const Tree>(std::move(tree));
}

Expr Expr::constant(std::int64_t value, bool is_bool) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  const CType integer = value >= -kMost && value <= kMost ? CType::Int32 : CType::Int64;
  return Expr({.form = Form::Constant,
               .type = is_bool ? CType::Bool : integer,
               .precedence = value < 0 ? Precedence::Prefix : Precedence::Whole,
               .value = value});
}

Expr Expr::real(double value) {
  return Expr({Form::Word, CType::Double, fmt::format("{:a}", value), {}, Precedence::Prefix});
}

Expr Expr::bits(std::uint64_t value) {
  return Expr({Form::Word, CType::UInt64, fmt::format("{:#x}ULL", value)});
}

Expr Expr::outer(CType type, std::string name) { return Expr({Form::Word, type, std::move(name)}); }

Expr Expr::local(CType type, std::string name) {
  return Expr({.form = Form::Word, .type = type, .text = std::move(name), .uses_locals = true});
}

CType Expr::type() const { return tree_->type; }
bool Expr::uses_locals() const { return tree_->uses_locals; }
bool Expr::is(std::int64_t value) const { return is_constant(*this) && tree_->value == value; }
std::size_t Expr::Hash::operator()(const Expr& expr) const { return expr.tree_->hash; }

const std::string& Expr::name() const {
  invariant(tree_->form == Form::Word, "an expression that is asked for its name has one");
  return tree_->text;
}

bool operator==(const Expr& left, const Expr& right) {
  const auto fields = [](const Expr::Tree& tree) {
    return std::tie(tree.hash, tree.form, tree.type, tree.value, tree.text, tree.operands);
  };
  return left.tree_ == right.tree_ || fields(left.tree()) == fields(right.tree());
}

Expr Expr::operator[](const Expr& index) const {
  return Expr({Form::Subscript, type(), "", {*this, index}});
}

Expr Expr::operator-() const { return prefix("-", promoted(*this, *this), *this); }
Expr Expr::operator~() const { return prefix("~", promoted(*this, *this), *this); }
Expr Expr::operator!() const { return prefix("!", CType::Bool, *this); }

Expr operator*(const Expr& left, const Expr& right) {
  if (is_neutral(left, 1, right)) return right;
  if (is_neutral(right, 1, left)) return left;
  return folded<std::multiplies<>>(left, "*", right, Precedence::Product);
}

Expr operator/(const Expr& left, const Expr& right) {
  return is_neutral(right, 1, left) ? left : infix(left, "/", right, Precedence::Product);
}

Expr operator%(const Expr& left, const Expr& right) {
  return infix(left, "%", right, Precedence::Product);
}

Expr operator+(const Expr& left, const Expr& right) {
  if (is_neutral(left, 0, right)) return right;
  if (is_neutral(right, 0, left)) return left;
  return folded<std::plus<>>(left, "+", right, Precedence::Sum);
}

Expr operator-(const Expr& left, const Expr& right) {
  if (is_neutral(right, 0, left)) return left;
  return folded<std::minus<>>(left, "-", right, Precedence::Sum);
}

Expr operator<(const Expr& left, const Expr& right) {
  return folded<std::less<>>(left, "<", right, Precedence::Order);
}

Expr operator<=(const Expr& left, const Expr& right) {
  return folded<std::less_equal<>>(left, "<=", right, Precedence::Order);
}

Expr operator>(const Expr& left, const Expr& right) {
  return folded<std::greater<>>(left, ">", right, Precedence::Order);
}

Expr operator>=(const Expr& left, const Expr& right) {
  return folded<std::greater_equal<>>(left, ">=", right, Precedence::Order);
}

Expr equal(const Expr& left, const Expr& right) {
  return folded<std::equal_to<>>(left, "==", right, Precedence::Equality);
}

Expr unequal(const Expr& left, const Expr& right) {
  return folded<std::not_equal_to<>>(left, "!=", right, Precedence::Equality);
}

Expr operator&(const Expr& left, const Expr& right) {
  return infix(left, "&", right, Precedence::BitAnd);
}

Expr operator^(const Expr& left, const Expr& right) {
  return infix(left, "^", right, Precedence::BitXor);
}

Expr operator|(const Expr& left, const Expr& right) {
  return infix(left, "|", right, Precedence::BitOr);
}

Expr operator&&(const Expr& left, const Expr& right) {
  if (left.is(false) || right.is(false)) return false;
  if (is_constant(left)) return as(CType::Bool, right);
  if (is_constant(right)) return as(CType::Bool, left);
  return infix(left, "&&", right, Precedence::And);
}

Expr choose(const Expr& condition, const Expr& yes, const Expr& no) {
  const CType type = std::max(yes.type(), no.type());
  if (is_constant(condition)) return as(type, condition.is(false) ? no : yes);
  return Expr({Form::Choice, type, "", {condition, yes, no}, Precedence::Choice});
}

Expr as(CType type, const Expr& value) {
  return value.type() == type ? value : call(type, std::string(to_text(type)), {value});
}

Expr call(CType result, std::string function, Exprs arguments) {
  return Expr({Form::Call, result, std::move(function), std::move(arguments)});
}

Expr braced(Exprs fields, std::string type) {
  return Expr({Form::Braces, CType::Other, std::move(type), std::move(fields)});
}

Expr lambda(Exprs parameters, const Expr& result) {
  parameters.push_back(result);
  return Expr({Form::Lambda, CType::Other, "", std::move(parameters)});
}

std::string declarations(const Exprs& names) {
  std::vector<std::string> all;
  for (const Expr& name : names) all.push_back(fmt::format("{} {}", name.type(), name.name()));
  return fmt::to_string(fmt::join(all, ", "));
}

std::string to_text(const Expr& expr) {
  const Expr::Tree& tree = expr.tree();
  const Exprs& in = tree.operands;
  const auto inner = [&](std::size_t index) { return enclosed(in[index], tree.precedence); };
  switch (tree.form) {
    case Form::Constant:
      if (tree.type == CType::Bool) return tree.value != 0 ? "true" : "false";
      return std::to_string(tree.value) + (tree.type == CType::Int64 ? "LL" : "");
    case Form::Word: break;
    case Form::Prefix: return tree.text + inner(0);
    case Form::Infix: {
      const bool continues = in[0].tree().precedence == tree.precedence;
      return fmt::format("{} {} {}", continues ? to_text(in[0]) : inner(0), tree.text, inner(1));
    }
    case Form::Choice: return fmt::format("{} ? {} : {}", inner(0), inner(1), in[2]);
    case Form::Subscript: return fmt::format("{}[{}]", enclosed(in[0], Precedence::Prefix), in[1]);
    case Form::Call: return fmt::format("{}({})", tree.text, fmt::join(in, ", "));
    case Form::Braces: return fmt::format("{}{{{}}}", tree.text, fmt::join(in, ", "));
    case Form::Lambda:
      return fmt::format("[]({}) {{ return {}; }}", declarations({in.begin(), in.end() - 1}),
                         in.back());
  }
  return tree.text;
}

}  // namespace offramp::cuda
