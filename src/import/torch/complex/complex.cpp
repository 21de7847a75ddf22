#include "import/torch/complex/complex.h"

#include <numbers>

#include "import/torch/complex/primitives.h"
#include "ir/define_op.h"
#include "ops/control.h"
#include "ops/pairs.h"
#include "ops/random.h"

namespace offramp::torch {
namespace {

/// (pairs). It is never added to the graph that is imported.
struct StandIn {
  static constexpr std::string_view name = "complex";

  Types infer(Operands& in) const {
    in.expect_float(0);
    Type result = in[0];
    require(result.rank() > 0, "{} holds no pairs of a real and an imaginary part", result);
    in.equal(result.shape.back(), 2, "the last extent of the parts of complex numbers, and two");
    result.shape.pop_back();
    return {result};
  }
};

/// Half of the variance is in each part.
const Value* draw_pairs(Builder& b, ops::Random op, const Values& key) {
  require(op.distribution == ops::Distribution::Normal,
          "only normal random numbers can be complex");
  op.shape.emplace_back(2);
  return b.mul(b.call(op, key), std::numbers::sqrt2 / 2);
}

}  // namespace

bool is_complex(const Value* x) { return produced_by<StandIn>(x) != nullptr; }

const Value* to_pairs(Builder& b, const Value* x) {
  return is_complex(x) ? x->producer->input(0) : ops::pairs::from_real(b, x);
}

const Value* from_pairs(Builder& b, const Value* pairs) {
  static const OpDefinition definition = define_op<StandIn>();
  return b.apply(Op(definition, std::make_shared<StandIn>()), {pairs}).at(0);
}

const Value* real_part(Builder& b, const Value* x) {
  return is_complex(x) ? ops::pairs::real_part(b, to_pairs(b, x)) : x;
}

const Value* conjugate(Builder& b, const Value* x) {
  return is_complex(x) ? from_pairs(b, ops::pairs::conjugate(b, to_pairs(b, x))) : x;
}

const Value* squared_magnitude(Builder& b, const Value* x) {
  if (!is_complex(x)) return b.mul(x, x);
  const Value* real = squared_magnitude(b, real_part(b, x));
  return b.add(real, squared_magnitude(b, ops::pairs::imaginary_part(b, to_pairs(b, x))));
}

ComplexBuilder::ComplexBuilder(Builder& around, std::vector<bool> complex_results)
    : around_(around),
      complex_results_(std::move(complex_results)),
      builder_(around.graph(), [this](Builder&, const Node& node) { return translate(node); }) {
  builder_.set_source(around.source());
}

Values ComplexBuilder::translate(const Node& node) {
  around_.set_source(node.source);
  if (node.op.as<StandIn>()) {
    Operands operands(node, around_.symbols());
    return stand_ins_.add_node(node, node.op.infer(operands)).outputs;
  }
  if (node.op.as<ops::Opaque>()) return call_function(node);
  if (const auto* random = node.op.as<ops::Random>()) {
    return {from_pairs(builder_, draw_pairs(around_, *random, node.inputs))};
  }
  if (std::ranges::none_of(node.inputs, is_complex)) {
    return around_.apply(node.op, node.inputs, node.bodies);
  }
  return {apply_to_complex(builder_, node)};
}

// A function that Offramp cannot see into takes and gives pairs.
Values ComplexBuilder::call_function(const Node& node) {
  ops::Opaque op = *node.op.as<ops::Opaque>();
  Values operands = node.inputs;
  for (const Value*& x : operands) x = is_complex(x) ? to_pairs(around_, x) : x;
  for (std::size_t index = 0; index < op.results.size(); ++index) {
    if (complex_results_.at(index)) op.results[index].shape.emplace_back(2);
  }
  Values results = around_.apply(op, operands);
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (complex_results_[index]) results[index] = from_pairs(builder_, results[index]);
  }
  return results;
}

}  // namespace offramp::torch
