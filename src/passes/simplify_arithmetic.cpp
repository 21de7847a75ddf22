#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using enum ops::BinaryKind;

/// For floats, only the zero of that sign. Adding 0 makes 0 of -0, which a division can tell.
Pattern zero(bool is_negative) {
  return equals(0) && where([is_negative](const Value* x) {
           return !is_float(x->dtype()) || std::signbit(number_in(x).value()) == is_negative;
         });
}

Pattern always(bool truth) {
  return where([truth](const Value* x) { return equals(truth ? 1 : 0)(before_broadcasts(x)); });
}

/// A value that is computed from `x`, and equals it.
struct Identity : Replacement {
  const Value* x = nullptr;

  Pattern pattern() {
    const auto loses_nothing = [this](const Value* y) {
      return y->dtype() == x->dtype() && holds_all_of(y->producer->input(0)->dtype(), x->dtype());
    };
    return binary(Add, any(x), zero(true)) || binary(Sub, any(x), zero(false)) ||
           binary(Mul, any(x), equals(1)) || binary(Pow, any(x), equals(1)) ||
           binary(And, any(x), of_type(DType::Bool) && equals(1)) ||
           binary(Or, any(x), equals(0)) || op<ops::Select>(always(true), any(x), any()) ||
           op<ops::Select>(always(false), any(), any(x)) ||
           (op<ops::Cast>(op<ops::Cast>(any(x))) && where(loses_nothing));
  }

  const Value* replace(Builder& b, const Value* matched) const {
    return b.broadcast(x, matched->shape());
  }
};

}  // namespace

Graph simplify_arithmetic(const Graph& graph) { return replace_matches<Identity>(graph); }

}  // namespace offramp::passes
