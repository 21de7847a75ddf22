#include "fold/float_sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "fold/sizes.h"
#include "ops/movement.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::int64_t kMaxExact = (1 << 24) - 1;
constexpr std::int64_t kMaxDenominator = 1 << 16;
constexpr std::int64_t kMaxElements = 16;
constexpr int kMaxDepth = 8;

/// With a numerator up to `kMaxExact`, the nearest float lies between the same two integers.
struct Fraction {
  Size numerator;
  std::int64_t denominator = 1;

  bool is_exact() const { return std::has_single_bit(static_cast<std::uint64_t>(denominator)); }
  Size floor() const { return floor_div(numerator, denominator); }
  Size ceil() const { return ceil_div(numerator, denominator); }
};

using Fractions = std::vector<Fraction>;

std::optional<Fraction> from_number(double number) {
  for (std::int64_t denominator = 1; denominator <= 256; denominator *= 2) {
    const double scaled = number * static_cast<double>(denominator);
    if (scaled == std::floor(scaled) && std::abs(scaled) <= kMaxExact) {
      return Fraction{static_cast<std::int64_t>(scaled), denominator};
    }
  }
  return std::nullopt;
}

std::optional<Fraction> combine(ops::BinaryKind kind, const Fraction& x, const Fraction& y) {
  if (!x.is_exact() || !y.is_exact()) return std::nullopt;
  const Size left = x.numerator * y.denominator;
  const Size right = y.numerator * x.denominator;
  const std::int64_t common = x.denominator * y.denominator;
  switch (kind) {
    case ops::BinaryKind::Add: return Fraction{left + right, common};
    case ops::BinaryKind::Sub: return Fraction{left - right, common};
    case ops::BinaryKind::Mul: return Fraction{x.numerator * y.numerator, common};
    case ops::BinaryKind::Div:
      if (!right.is_constant() || right.constant() <= 0) return std::nullopt;
      return Fraction{left, right.constant()};
    default: return std::nullopt;
  }
}

/// Follows a float tensor back to sizes and constants.
class Tracer {
 public:
  std::optional<Fractions> trace(const Value* value, int depth = 0) {
    const bool is_wide = value->dtype() == DType::Float32 || value->dtype() == DType::Float64;
    const Size count = product(value->shape());
    if (!is_wide || depth > kMaxDepth || !count.is_constant() || count.constant() > kMaxElements) {
      return std::nullopt;
    }
    Fractions result;
    for (const std::optional<Fraction>& element : elements_of(value, depth)) {
      if (!element || element->denominator > kMaxDenominator) return std::nullopt;
      const Size& numerator = element->numerator;
      if (numerator.is_constant() && !from_number(static_cast<double>(numerator.constant()))) {
        return std::nullopt;
      }
      numerators_.push_back(numerator);
      result.push_back(*element);
    }
    return count == std::ssize(result) ? std::optional(result) : std::nullopt;
  }

  void require_exact(Symbols& symbols) const {
    const std::string why = "a size that is computed in floats";
    for (const Size& numerator : numerators_) {
      symbols.require({numerator, Requirement::Relation::AtMost, kMaxExact, why});
      symbols.require({-kMaxExact, Requirement::Relation::AtMost, numerator, why});
    }
  }

 private:
  /// Too few, if it cannot tell.
  std::vector<std::optional<Fraction>> elements_of(const Value* value, int depth) {
    std::vector<std::optional<Fraction>> result;
    if (value->constant) {
      for (const double number : elements<double>(value->constant->tensor)) {
        result.push_back(from_number(number));
      }
    } else if (produced_by<ops::Cast>(value)) {
      for (const Size& size : known_sizes(value->producer->input(0)).value_or(Shape())) {
        result.emplace_back(Fraction{size});
      }
    } else if (produced_by<ops::Reshape>(value) ||
               (produced_by<ops::Concat>(value) && value->rank() == 1)) {
      for (const Value* input : value->producer->inputs) {
        const std::optional<Fractions> part = trace(input, depth + 1);
        if (!part) return {};
        result.insert(result.end(), part->begin(), part->end());
      }
    } else if (const auto* unary = produced_by<ops::Unary>(value)) {
      const bool floors = unary->kind == ops::UnaryKind::Floor;
      if (!floors && unary->kind != ops::UnaryKind::Ceil) return {};
      for (const Fraction& x : trace(value->producer->input(0), depth + 1).value_or(Fractions())) {
        result.emplace_back(Fraction{floors ? x.floor() : x.ceil()});
      }
    } else if (const auto* binary = produced_by<ops::Binary>(value); binary && value->rank() <= 1) {
      const Fractions x = trace(value->producer->input(0), depth + 1).value_or(Fractions());
      const Fractions y = trace(value->producer->input(1), depth + 1).value_or(Fractions());
      if (x.empty() || y.empty()) return {};
      for (std::size_t index = 0; index < std::max(x.size(), y.size()); ++index) {
        result.push_back(combine(binary->kind, x[index % x.size()], y[index % y.size()]));
      }
    }
    return result;
  }

  Shape numerators_;
};

std::optional<Shape> to_sizes(const Value* value, Symbols& symbols, bool may_truncate) {
  Tracer tracer;
  const std::optional<Fractions> fractions = tracer.trace(value);
  if (!fractions) return std::nullopt;
  Shape sizes;
  for (const Fraction& fraction : *fractions) {
    if (fraction.floor() == fraction.ceil()) {
      sizes.push_back(fraction.floor());
    } else if (may_truncate) {
      sizes.push_back(symbols.simplify(max(fraction.floor(), 0) + min(fraction.ceil(), 0)));
    } else {
      return std::nullopt;
    }
  }
  tracer.require_exact(symbols);
  return sizes;
}

}  // namespace

std::optional<Shape> truncated_sizes(const Value* value, Symbols& symbols) {
  return to_sizes(value, symbols, true);
}

std::optional<Shape> whole_sizes(const Value* value, Symbols& symbols) {
  return to_sizes(value, symbols, false);
}

}  // namespace offramp
