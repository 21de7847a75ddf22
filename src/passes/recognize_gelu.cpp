#include <cmath>
#include <numbers>

#include "ops/activation.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"

// Arithmetic is multiplied out before it is compared, so its order and grouping do not matter.

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using ops::BinaryKind;
using ops::UnaryKind;

/// From the sorted factors of each term to its coefficient.
using Polynomial = std::map<Values, double>;

Polynomial operator+(Polynomial left, const Polynomial& right) {
  for (const auto& [factors, coefficient] : right) left[factors] += coefficient;
  return left;
}

Polynomial operator*(const Polynomial& left, const Polynomial& right) {
  Polynomial product;
  for (const auto& [one, first] : left) {
    for (const auto& [other, second] : right) {
      Values factors;
      std::ranges::merge(one, other, std::back_inserter(factors));
      product[factors] += first * second;
    }
  }
  return product;
}

Polynomial term(double coefficient, Values factors = {}) {
  std::ranges::sort(factors);
  return {{std::move(factors), coefficient}};
}

/// Multiplies out a few nodes. What has several readers, as GELU's operand does, stays a factor.
class Expansion {
 public:
  explicit Expansion(const Readers& readers) : readers_(readers) {}

  Polynomial of(const Value* x) {
    if (const std::optional<double> value = number_in(x)) return term(*value);
    const Value* inner = x;
    const Value* const source = before_casts(x);
    while (inner != source && !readers_.is_shared(inner)) inner = inner->producer->input(0);
    if (!readers_.is_shared(inner) && inner->producer != nullptr) {
      if (std::optional<Polynomial> result = of(*inner->producer)) return *std::move(result);
      if (produced_by<ops::Unary>(inner)) return term(1, {inner});
    }
    return term(1, {before_widening(x)});
  }

  std::optional<Polynomial> of(const Node& node) {
    const auto* op = node.op.as<ops::Binary>();
    if (op == nullptr || nodes_left_-- <= 0) return std::nullopt;
    if (op->kind == BinaryKind::Add) return of(node.input(0)) + of(node.input(1));
    if (op->kind == BinaryKind::Mul) return of(node.input(0)) * of(node.input(1));
    const std::optional<double> right = number_in(node.input(1));
    if (op->kind == BinaryKind::Div && right) return of(node.input(0)) * term(1 / *right);
    if (op->kind != BinaryKind::Pow || (right != 2 && right != 3)) return std::nullopt;
    const Polynomial base = term(1, {before_widening(node.input(0))});
    return right == 2 ? base * base : base * base * base;
  }

 private:
  const Readers& readers_;
  int nodes_left_ = 6;
};

/// How far the product of two constants may be off once they are written in that type.
double tolerance(DType dtype) {
  if (dtype == DType::BFloat16) return 0x1p-7;
  if (dtype == DType::Float16) return 0x1p-10;
  return dtype == DType::Float32 ? 0x1p-18 : 0x1p-48;
}

bool is_near(const Polynomial& found, const Polynomial& wanted, double tolerance) {
  return std::ranges::equal(found, wanted, [&](const auto& one, const auto& other) {
    return one.first == other.first && std::abs(one.second / other.second - 1) <= tolerance;
  });
}

std::optional<ops::Gelu> as_curve_of(const Value* curve, const Value* x, const Readers& readers) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const auto* op = produced_by<ops::Unary>(curve);
  if (op == nullptr || (op->kind != UnaryKind::Erf && op->kind != UnaryKind::Tanh)) {
    return std::nullopt;
  }
  const bool tanh = op->kind == UnaryKind::Tanh;
  const Polynomial wanted =
      tanh ? term(sqrt2 * inv_sqrtpi) * (term(1, {x}) + term(0.044715, {x, x, x}))
           : term(1 / sqrt2, {x});
  const Polynomial found = Expansion(readers).of(curve->producer->input(0));
  if (!is_near(found, wanted, tolerance(curve->dtype()))) return std::nullopt;
  return ops::Gelu{tanh};
}

/// x / 2 * (1 + curve(x))
struct SpelledGelu : Replacement {
  const Value* x = nullptr;
  ops::Gelu gelu = {};

  Pattern pattern() {
    return op<ops::Binary>() && where(is_computable_float) &&
           where([this](const Value* y) { return multiplies_out(*y->producer); });
  }

  bool multiplies_out(const Node& node) {
    const std::optional<Polynomial> found = Expansion(readers).of(node);
    if (!found || found->size() != 2) return false;
    for (const auto& [factors, coefficient] : *found) {
      if (factors.size() != 2) continue;
      for (const std::size_t side : {0, 1}) {
        x = factors[side];
        if (*found != term(0.5, {x}) + term(0.5, factors)) continue;
        if (const auto curve = as_curve_of(factors[1 - side], x, readers)) {
          gelu = *curve;
          return true;
        }
      }
    }
    return false;
  }

  const Value* replace(Builder& b, const Value* matched) const {
    return b.call(gelu, {b.cast(x, matched->dtype())});
  }
};

/// GELU computes in float32 by itself.
struct WidenedGelu : Replacement {
  const Value* wide = nullptr;
  const ops::Gelu* gelu = nullptr;

  Pattern pattern() {
    return op<ops::Cast>(op(gelu, any(wide)) && of_type(DType::Float32) && unshared());
  }

  const Value* replace(Builder& b, const Value* matched) const {
    const Value* x = before_widening(wide);
    return x->dtype() == matched->dtype() ? b.call(*gelu, {x}) : nullptr;
  }
};

}  // namespace

Graph recognize_gelu(const Graph& graph, const Options& options) {
  return replace_matches<SpelledGelu, WidenedGelu>(graph, options);
}

}  // namespace offramp::passes
