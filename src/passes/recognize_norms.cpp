#include "ops/normalization.h"
#include "passes/passes.h"
#include "passes/replace.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using enum ops::BinaryKind;
using ops::ReduceKind;
using ops::UnaryKind;

/// x / sqrt(mean(x * x) + epsilon), with casts anywhere in the divisor.
struct SpelledNorm : Replacement {
  const Value* x = nullptr;
  ops::RmsNorm norm = {};

  Pattern pattern() {
    const Pattern square = binary(Pow, again(x), equals(2)) || binary(Mul, again(x), again(x));
    const Pattern mean = reduce(ReduceKind::Mean, norm.axes, through_casts(square));
    const Pattern sum = binary(Add, through_casts(mean), number(norm.epsilon));
    const Pattern root = through_casts(unary(UnaryKind::Sqrt, through_casts(sum)));
    const Pattern inverse = unary(UnaryKind::Reciprocal, root) || binary(Div, equals(1), root);
    return binary(Div, any(x), root) || binary(Mul, any(x), through_casts(inverse));
  }

  /// It is a layer norm if x is y - mean(y).
  const Value* replace(Builder& b, const Value* /*matched*/) const {
    const auto filled = [&](double value) {
      return b.constant(make_tensor<double>(x->dtype(), Dims(x->rank(), 1), {value}));
    };
    const Value* y = nullptr;
    Axes axes;
    const Pattern centred =
        binary(Sub, any(y), through_casts(reduce(ReduceKind::Mean, axes, again(y))));
    if (!centred(x) || axes != norm.axes) return b.call(norm, {x, filled(1)});
    return b.call(ops::LayerNorm{axes, norm.epsilon}, {y, filled(1), filled(0)});
  }
};

}  // namespace

Graph recognize_norms(const Graph& graph, const Options& options) {
  return replace_matches<SpelledNorm>(graph, options);
}

}  // namespace offramp::passes
