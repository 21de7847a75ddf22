#include "passes/match.h"

#include "passes/patterns.h"

namespace offramp::match {
namespace {

using ops::BinaryKind;

template <class T, class Kind>
Pattern of_kind(Kind kind) {
  return where([kind](const Value* x) { return x->producer && passes::is<T>(*x->producer, kind); });
}

bool commutes(BinaryKind kind) {
  using enum BinaryKind;
  return kind == Add || kind == Mul || kind == And || kind == Or || kind == Xor;
}

}  // namespace

Pattern operator||(Pattern left, Pattern right) {
  return where([left = std::move(left), right = std::move(right)](const Value* x) {
    return left(x) || right(x);
  });
}

Pattern operator&&(Pattern left, Pattern right) {
  return where([left = std::move(left), right = std::move(right)](const Value* x) {
    return left(x) && right(x);
  });
}

Pattern any() {
  return where([](const Value*) { return true; });
}

Pattern any(const Value*& found) {
  return where([&found](const Value* x) {
    found = x;
    return true;
  });
}

Pattern exactly(const Value* wanted) {
  return where([wanted](const Value* x) { return x == wanted; });
}

Pattern again(const Value* const& found) {
  return where(
      [&found](const Value* x) { return passes::before_casts(x) == passes::before_casts(found); });
}

Pattern constant() {
  return where([](const Value* x) { return x->constant.has_value(); });
}

Pattern of_type(DType dtype) {
  return where([dtype](const Value* x) { return x->dtype() == dtype; });
}

Pattern number(double& found) {
  return where([&found](const Value* x) {
    const std::optional<double> value = passes::number_in(x);
    if (value) found = *value;
    return value.has_value();
  });
}

Pattern equals(double wanted) {
  return where([wanted](const Value* x) { return passes::number_in(x) == wanted; });
}

Pattern through_casts(Pattern source) {
  return where(
      [source = std::move(source)](const Value* x) { return source(passes::before_casts(x)); });
}

Pattern made_from(std::vector<Pattern> operands) {
  return where([operands = std::move(operands)](const Value* x) {
    if (x->producer == nullptr || x->producer->inputs.size() < operands.size()) return false;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (!operands[index](x->producer->input(index))) return false;
    }
    return true;
  });
}

Pattern unary(ops::UnaryKind kind, Pattern operand) {
  return of_kind<ops::Unary>(kind) && made_from({std::move(operand)});
}

Pattern compare(ops::CompareKind kind, Pattern left, Pattern right) {
  return of_kind<ops::Compare>(kind) && made_from({std::move(left), std::move(right)});
}

Pattern reduce(ops::ReduceKind kind, Axes& axes, Pattern operand) {
  const auto note_axes = [&axes](const Value* x) {
    axes = produced_by<ops::Reduce>(x)->axes;
    return true;
  };
  return of_kind<ops::Reduce>(kind) && where(note_axes) && made_from({std::move(operand)});
}

Pattern binary(BinaryKind kind, Pattern left, Pattern right) {
  const auto fits = [kind, left = std::move(left), right = std::move(right)](const Value* x) {
    const Values& in = x->producer->inputs;
    return (left(in[0]) && right(in[1])) || (commutes(kind) && left(in[1]) && right(in[0]));
  };
  return of_kind<ops::Binary>(kind) && where(fits);
}

Pattern scaled(const Pattern& operand, double& factor) {
  const auto invert = [&factor](const Value*) {
    factor = 1 / factor;
    return true;
  };
  return where(passes::is_computable_float) &&
         (binary(BinaryKind::Mul, operand, number(factor)) ||
          binary(BinaryKind::Div, operand, number(factor) && where(invert)));
}

}  // namespace offramp::match
