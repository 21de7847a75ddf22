#include "ops/quantization.h"

#include "backends/onednn/constants.h"
#include "backends/onednn/each.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/stored_weights.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

Support check_codes(DType codes, std::int64_t block_size, const Value* scale) {
  if (!is_byte(codes) || block_size > 0)
    return declined("it takes codes of 8 bits, with a scale for the tensor or along one axis");
  return check_float(scale->dtype());
}

Support check(const ops::Quantize& op, const Node& node) {
  if (node.input(0)->constant) return declined("weights are quantized before a run");
  return check_codes(op.to, op.block_size, node.input(1));
}

Support check(const ops::Dequantize& op, const Node& node) {
  if (StoredWeights::of(node.output())) return accepted();
  return check_codes(node.input(0)->dtype(), op.block_size, node.input(1));
}

/// The scale or the zero point, which stretches to the input.
Formula parameter(const Node& node, std::size_t index, std::int64_t axis, Planner& planner) {
  const View given = index < node.inputs.size()
                         ? planner.view(node.input(index))
                         : planner.plan().constant(make_tensor<float>(DType::Float32, {}, {0}));
  Dims shape(node.input(0)->rank(), 1);
  if (node.input(1)->rank() > 0) shape[axis] = given.count();
  return {.leaf = given.reshaped(shape).value()};
}

/// NaN becomes 0, as in a cast.
template <class Code>
float as_code(float steps, float zero_point) {
  constexpr float kLowest = std::numeric_limits<Code>::lowest();
  constexpr float kHighest = std::numeric_limits<Code>::max();
  const float code = std::nearbyint(steps) + zero_point;
  return code >= kLowest ? std::min(code, kHighest) : code < kLowest ? kLowest : 0;
}

template <class Code>
Formula quantized(Formula x, Formula scale, Formula zero_point, DType dtype) {
  if (dtype == DType::Float32) {
    return {
        each([](float real, float step, float zero) { return as_code<Code>(real / step, zero); }),
        {std::move(x), std::move(scale), std::move(zero_point)}};
  }
  const Formula steps = {each([](float real, float step) { return real / step; }),
                         {std::move(x), std::move(scale)}};
  return {each([](float count, float zero) { return as_code<Code>(count, zero); }),
          {{rounding_to(dtype), {steps}}, std::move(zero_point)}};
}

void add(const ops::Quantize& op, const Node& node, Planner& planner) {
  const auto build = op.to == DType::Int8 ? quantized<std::int8_t> : quantized<std::uint8_t>;
  Formula formula = build(planner.formula(node.input(0)), parameter(node, 1, op.axis, planner),
                          parameter(node, 2, op.axis, planner), node.input(0)->dtype());
  formula.node = &node;
  planner.plan().attribute(formula.nodes());
  planner.define(node.output(),
                 compute(planner.plan(), formula, planner.shape(node.output()), op.to));
}

void add(const ops::Dequantize& /*op*/, const Node& node, Planner& planner) {
  const Value* y = node.output();
  planner.define(y, Constants::source_of(y)
                        ? planner.plan().constant(planner.constants().floats(y))
                        : compute(planner.plan(), dequantized(node, planner), planner.shape(y)));
}

}  // namespace

Formula dequantized(const Node& node, Planner& planner) {
  const std::int64_t axis = node.op.as<ops::Dequantize>()->axis;
  const Formula exact = {
      each([](float code, float step, float zero) { return (code - zero) * step; }),
      {planner.formula(node.input(0)), parameter(node, 1, axis, planner),
       parameter(node, 2, axis, planner)},
      {},
      &node};
  const Operation round = rounding_to(node.output()->dtype());
  return round != nullptr ? Formula{round, {exact}} : exact;
}

void define_quantization(Operators& table) {
  table.define<ops::Quantize>(check, add);
  table.define<ops::Dequantize>(check, add);
}

}  // namespace offramp::onednn
