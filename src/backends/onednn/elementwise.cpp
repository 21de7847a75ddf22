#include "ops/elementwise.h"

#include "backends/onednn/each.h"
#include "backends/onednn/operators.h"
#include "ops/activation.h"

namespace offramp::onednn {
namespace {

/// For a function that has no vectorised form here. Null stays null.
Operation one_by_one(ops::RealFunction function) {
  if (function == nullptr) return nullptr;
  return [function](const float* const* operands, float* result, std::int64_t count) {
    std::transform(operands[0], operands[0] + count, result,
                   [&](float x) { return static_cast<float>(function(x)); });
  };
}

float truth(bool holds) { return holds ? 1 : 0; }

/// Drops the fraction and wraps. The floats beyond int32 are multiples of 256.
template <class Byte>
float as_byte(float x) {
  const float whole = x >= 0x1p64F ? std::numeric_limits<Byte>::max() : 0;
  return static_cast<Byte>(static_cast<std::int32_t>(std::abs(x) < 0x1p31F ? x : whole));
}

Operation operation_of(const ops::Unary& op) {
  using enum ops::UnaryKind;
  switch (op.kind) {
    case Abs: return each([](float x) { return std::abs(x); });
    case Neg: return each([](float x) { return -x; });
    case Relu: return each([](float x) { return x < 0 ? 0 : x; });
    case Floor: return each([](float x) { return std::floor(x); });
    case Ceil: return each([](float x) { return std::ceil(x); });
    case Round: return each([](float x) { return std::nearbyint(x); });
    case Reciprocal: return each([](float x) { return 1 / x; });
    case Sqrt: return each([](float x) { return std::sqrt(x); });
    case Exp: return each([](float x) { return exponential(x); });
    case Erf: return each([](float x) { return error_function(x); });
    case Sigmoid: return each([](float x) { return sigmoid(x); });
    case Tanh: return each([](float x) { return hyperbolic_tangent(x); });
    case Log: return each([](float x) { return std::log(x); });
    case Log1p: return each([](float x) { return std::log1p(x); });
    case Expm1: return each([](float x) { return std::expm1(x); });
    case IsNan: return each([](float x) { return truth(std::isnan(x)); });
    case IsInf: return each([](float x) { return truth(std::abs(x) == kInfinity); });
    default: return one_by_one(ops::real_function(op.kind));
  }
}

Operation operation_of(const ops::Binary& op) {
  using enum ops::BinaryKind;
  switch (op.kind) {
    case Add: return each([](float x, float y) { return x + y; });
    case Sub: return each([](float x, float y) { return x - y; });
    case Mul: return each([](float x, float y) { return x * y; });
    case Div: return each([](float x, float y) { return x / y; });
    case Min: return each([](float x, float y) { return smaller(x, y); });
    case Max: return each([](float x, float y) { return larger(x, y); });
    case Pow: return each([](float x, float y) { return y == 2 ? x * x : std::pow(x, y); });
    default: return nullptr;
  }
}

Operation operation_of(const ops::Compare& op) {
  using enum ops::CompareKind;
  if (op.kind == Equal) return each([](float x, float y) { return truth(x == y); });
  if (op.kind == Less) return each([](float x, float y) { return truth(x < y); });
  return each([](float x, float y) { return truth(x <= y); });
}

Operation operation_of(const ops::Select& /*op*/) {
  return each([](float condition, float x, float y) { return condition != 0 ? x : y; });
}

Operation operation_of(const ops::Gelu& op) {
  if (op.tanh) return each([](float x) { return gelu_by_tanh(x); });
  return each([](float x) { return gelu(x); });
}

template <class T>
Support check(const T& op, const Node& node) {
  if (operation_of(op) == nullptr) return declined("it has no kernel for {}", node.op.label());
  return check_float(node.inputs.back()->dtype());
}

template <class T>
void add(const T& op, const Node& node, Planner& planner) {
  Formula formula = {.operation = operation_of(op), .node = &node};
  for (const Value* input : node.inputs) formula.operands.push_back(planner.formula(input));
  const DType dtype = node.output()->dtype();
  if (dtype == DType::Float16 || dtype == DType::BFloat16) {
    formula = {rounding_to(dtype), {std::move(formula)}};
  }
  planner.define(node.output(), std::move(formula));
}

Support check_cast(const ops::Cast& op, const Node& node) {
  const DType from = node.input(0)->dtype();
  if (from == DType::Int32 && op.to == DType::Float32) return accepted();
  for (const DType dtype : {from, op.to}) {
    if (!fits_floats(dtype)) return check_float(dtype);
  }
  return check_float(is_float(from) ? from : op.to);
}

void add_cast(const ops::Cast& op, const Node& node, Planner& planner) {
  const Operation operation =
      op.to == DType::Float32 ? each([](float x) { return x; }) : rounding_to(op.to);
  planner.define(node.output(), Formula{operation, {planner.formula(node.input(0))}, {}, &node});
}

}  // namespace

Operation rounding_to(DType dtype) {
  switch (dtype) {
    case DType::Float16: return each([](float x) { return nearest_float16(x); });
    case DType::BFloat16: return each([](float x) { return nearest_bfloat16(x); });
    case DType::Int8: return each([](float x) { return as_byte<std::int8_t>(x); });
    case DType::UInt8: return each([](float x) { return as_byte<std::uint8_t>(x); });
    case DType::Bool: return each([](float x) { return truth(x != 0); });
    default: return nullptr;
  }
}

void define_elementwise(Operators& table) {
  table.define<ops::Unary>(check, add);
  table.define<ops::Binary>(check, add);
  table.define<ops::Compare>(check, add);
  table.define<ops::Select>(check, add);
  table.define<ops::Gelu>(check, add);
  table.define<ops::Cast>(check_cast, add_cast);
}

}  // namespace offramp::onednn
