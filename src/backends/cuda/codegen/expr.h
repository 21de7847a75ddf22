#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/format.h"

namespace offramp::cuda {

/// The type of an expression in a kernel. Where two meet, the result has the later one. `Index` has
/// 32 or 64 bits, as the kernel needs, and `Other` is left for the kernel's compiler to deduce.
enum class CType { Bool, Int32, UInt32, Index, Int64, UInt64, Float, Double, Other };

std::string_view to_text(CType type);

/// An expression of CUDA C++, as an immutable tree. What is constant in its integers and conditions
/// is folded as it is built. Arithmetic on floats stays as written.
class Expr {
 public:
  Expr() : Expr(0) {}

  template <std::integral T>
  Expr(T value)  // NOLINT(google-explicit-constructor)
      : Expr(constant(static_cast<std::int64_t>(value), std::same_as<T, bool>)) {}

  /// A finite double, exactly.
  static Expr real(double value);
  static Expr bits(std::uint64_t value);

  /// A name that is known before the first statement, such as a parameter's.
  static Expr outer(CType type, std::string name);

  /// A name that a statement declares.
  static Expr local(CType type, std::string name);

  CType type() const;
  const std::string& name() const;
  bool uses_locals() const;

  /// Whether it is that constant.
  bool is(std::int64_t value) const;

  /// Whether the trees are the same. `equal` builds the comparison.
  friend bool operator==(const Expr& left, const Expr& right);

  struct Hash {
    std::size_t operator()(const Expr& expr) const;
  };

  /// An array has the type of its elements.
  Expr operator[](const Expr& index) const;

  Expr operator-() const;
  Expr operator~() const;
  Expr operator!() const;
  friend Expr operator*(const Expr& left, const Expr& right);
  friend Expr operator/(const Expr& left, const Expr& right);
  friend Expr operator%(const Expr& left, const Expr& right);
  friend Expr operator+(const Expr& left, const Expr& right);
  friend Expr operator-(const Expr& left, const Expr& right);
  friend Expr operator<(const Expr& left, const Expr& right);
  friend Expr operator<=(const Expr& left, const Expr& right);
  friend Expr operator>(const Expr& left, const Expr& right);
  friend Expr operator>=(const Expr& left, const Expr& right);
  friend Expr operator&(const Expr& left, const Expr& right);
  friend Expr operator^(const Expr& left, const Expr& right);
  friend Expr operator|(const Expr& left, const Expr& right);
  friend Expr operator&&(const Expr& left, const Expr& right);

  friend std::string to_text(const Expr& expr);

  /// Only "expr.cpp" can see into it.
  struct Tree;
  explicit Expr(Tree tree);
  const Tree& tree() const { return *tree_; }

 private:
  static Expr constant(std::int64_t value, bool is_bool);

  std::shared_ptr<const Tree> tree_;
};

using Exprs = std::vector<Expr>;

Expr equal(const Expr& left, const Expr& right);
Expr unequal(const Expr& left, const Expr& right);
Expr choose(const Expr& condition, const Expr& yes, const Expr& no);

/// Converts it, unless it has that type.
Expr as(CType type, const Expr& value);

Expr call(CType result, std::string function, Exprs arguments);

/// `type{fields...}`. The type may be left out.
Expr braced(Exprs fields, std::string type = "");

/// A function of the names in `parameters` alone.
Expr lambda(Exprs parameters, const Expr& result);

/// The names, each after its type.
std::string declarations(const Exprs& names);

/// The name of a template's instance.
template <class... Arguments>
std::string instance(std::string_view name, const Arguments&... arguments) {
  return fmt::format("{}<{}>", name, fmt::join(std::tie(arguments...), ", "));
}

}  // namespace offramp::cuda
