#include "precision/roles.h"

#include <algorithm>
#include <cmath>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/sampling.h"
#include "ops/sorting.h"
#include "ops/window.h"
#include "passes/patterns.h"

namespace offramp::precision {
namespace {

using namespace ops;
using passes::is_one_of;

template <class Scatter>
bool replaces(const Op& op) {
  return op.as<Scatter>() && op.as<Scatter>()->kind == ScatterKind::Replace;
}

bool is_never_negative(const Value* x, int reach) {
  if (x->constant) return passes::number(x).value_or(-1) >= 0;
  if (x->producer == nullptr || reach == 0) return false;
  const Node& node = *x->producer;
  const auto holds = [&](const Value* input) { return is_never_negative(input, reach - 1); };
  if (passes::is<Unary>(node, UnaryKind::Relu)) return true;
  if (passes::is<Binary>(node, BinaryKind::Max)) return std::ranges::any_of(node.inputs, holds);
  const bool keeps_signs =
      is_clamp(node) || is_one_of<Reshape, Transpose, Slice, Concat, Pad, Pool>(node.op);
  return keeps_signs && std::ranges::all_of(node.inputs, holds);
}

}  // namespace

bool is_never_negative(const Value* x) {
  constexpr int kReach = 4;
  return is_never_negative(x, kReach);
}

bool can_narrow(const Op& op) {
  return is_elementwise(op) || only_moves(op) || is_layer(op) ||
         is_one_of<Gelu, RotaryEmbedding, BatchNorm, Reduce, Pool, Resize, TopK>(op);
}

bool narrows_operand(const Node& node, std::size_t operand) {
  return node.input(operand)->dtype() == DType::Float32 &&
         (operand == 0 || !is_one_of<Resize, BatchNorm>(node.op));
}

bool only_moves(const Op& op) {
  return is_one_of<Reshape, Transpose, Broadcast, Slice, Concat, Pad, Select>(op) ||
         is_one_of<Gather, GatherElements, GatherNd>(op) || replaces<ScatterElements>(op) ||
         replaces<ScatterNd>(op);
}

bool is_layer(const Op& op) {
  return is_one_of<MatMul, Convolution, Deconvolution, Attention, Softmax, LayerNorm, RmsNorm>(op);
}

bool is_attention_mask(const Node& node, std::size_t operand) {
  return node.op.as<Attention>() && operand >= 3;
}

bool is_clamp(const Node& node) {
  return passes::is<Binary>(node, BinaryKind::Min) || passes::is<Binary>(node, BinaryKind::Max);
}

double largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : std::span(tensor.data<float>(), tensor.element_count())) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace offramp::precision
