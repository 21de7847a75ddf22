#include "precision/overflow.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/attention.h"
#include "precision/roles.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

// Other inputs will go further than the samples did.
constexpr double kHeadroom = 2;

double longest_row(const Tensor& tensor) {
  const std::int64_t depth = tensor.shape().back();
  double longest = 0;
  for (std::int64_t start = 0; start < tensor.element_count(); start += depth) {
    const float* row = tensor.data<float>() + start;
    longest = std::max(longest, std::inner_product(row, row + depth, row, 0.0));
  }
  return std::sqrt(longest);
}

}  // namespace

void note_overflows(const Interpreter::Step& step, DType narrow, Evidence& evidence) {
  const double limit = largest_float(narrow) / kHeadroom;
  const Node& node = step.node;
  const auto note = [&](const Value* value, const Tensor& tensor) {
    if (value->dtype() == DType::Float32 && largest_magnitude(tensor) > limit) {
      evidence.overflowing.insert(value);
    }
  };
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const Value* input = node.input(index);
    if (input->producer == nullptr && !input->constant) note(input, step.operands[index]);
  }
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    note(node.output(index), step.results[index]);
  }

  // The scores are no value of the graph, but a back end may hold them in the operands' type.
  const auto* attention = node.op.as<ops::Attention>();
  if (attention == nullptr || node.input(0)->dtype() != DType::Float32) return;
  const double lengths = longest_row(step.operands[0]) * longest_row(step.operands[1]);
  if (lengths * std::abs(attention->scale) > limit) {
    evidence.pins.emplace(&node, "its scores may overflow on the samples");
  }
}

}  // namespace offramp::precision
