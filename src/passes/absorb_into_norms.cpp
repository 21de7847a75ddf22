#include "ir/lent.h"
#include "ops/normalization.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using enum ops::BinaryKind;

/// A whole weight that happens to hold nothing else does not count: a refit would change the graph.
Pattern filled_with(double value) {
  return where([value](const Value* x) {
    if (!x->constant || x->constant->origin) return number_in(x) == value;
    const auto is_value = [&](double element) { return element == value; };
    return std::ranges::all_of(elements<double>(x->constant->tensor), is_value);
  });
}

/// Back ends take parameters along the normalized axes, and few take others.
bool lies_along(const Value* parameter, const Value* norm) {
  const auto* layer = produced_by<ops::LayerNorm>(norm);
  const Axes& axes = layer != nullptr ? layer->axes : produced_by<ops::RmsNorm>(norm)->axes;
  return std::ranges::all_of(axes_between(0, norm->rank()), [&](std::int64_t axis) {
    const Size& extent = parameter->shape()[axis];
    return extent == 1 || (extent == norm->shape()[axis] && std::ranges::count(axes, axis) > 0);
  });
}

/// A constant or lent scale or bias after a norm that has none.
struct LateParameter : Replacement {
  const Value* norm = nullptr;
  const Value* parameter = nullptr;

  Pattern pattern() {
    const Pattern unscaled = op<ops::LayerNorm>(any(), filled_with(1), filled_with(0)) ||
                             op<ops::RmsNorm>(any(), filled_with(1));
    const Pattern unbiased = op<ops::LayerNorm>(any(), any(), filled_with(0));
    const Pattern lent = where([](const Value* x) { return is_lent(before_reshapes(x)); });
    const Pattern fitting = (constant() || lent) && any(parameter) &&
                            where([this](const Value* x) { return lies_along(x, norm); });
    return binary(Mul, unscaled && unshared() && any(norm), fitting) ||
           binary(Add, unbiased && unshared() && any(norm), fitting);
  }

  const Value* replace(Builder& b, const Value* matched) const {
    Values inputs = norm->producer->inputs;
    inputs[is<ops::Binary>(*matched->producer, Mul) ? 1 : 2] = parameter;
    b.set_source(norm->producer->source);
    return b.apply(norm->producer->op, inputs).at(0);
  }
};

bool survives_cast(const Value* x, DType dtype) {
  if (!x->constant) return false;
  const Tensor& given = x->constant->tensor;
  const Tensor back = converted(converted(given, dtype), x->dtype());
  return bytes_of(back) == bytes_of(given);
}

/// A norm computes in float32 by itself.
struct WidenedNorm : Replacement {
  const Value* norm = nullptr;

  Pattern pattern() {
    const Pattern wide = (op<ops::LayerNorm>() || op<ops::RmsNorm>()) && of_type(DType::Float32);
    return op<ops::Cast>(wide && unshared() && any(norm)) &&
           (of_type(DType::Float16) || of_type(DType::BFloat16));
  }

  const Value* replace(Builder& b, const Value* matched) const {
    const DType dtype = matched->dtype();
    Values inputs = norm->producer->inputs;
    for (const Value*& input : inputs) {
      input = before_widening(input);
      if (input->dtype() != dtype && !survives_cast(input, dtype)) return nullptr;
    }
    b.set_source(norm->producer->source);
    for (const Value*& input : inputs) input = b.cast(input, dtype);
    return b.apply(norm->producer->op, inputs).at(0);
  }
};

}  // namespace

Graph absorb_into_norms(const Graph& graph, const Options& options) {
  return replace_matches<LateParameter, WidenedNorm>(graph, options);
}

}  // namespace offramp::passes
