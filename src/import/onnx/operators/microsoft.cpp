#include "import/onnx/operators/microsoft.h"

#include <algorithm>
#include <array>

#include "import/onnx/operators/quantization.h"
#include "ops/activation.h"
#include "ops/casts.h"

namespace offramp::onnx {
namespace {

const Value* exact_gelu(Builder& b, Site& node) {
  return b.call(ops::Gelu{}, {plus_optional(b, node.input(0), node.optional_input(1))});
}

const Value* fast_gelu(Builder& b, const Value* x, const Value* bias) {
  return b.call(ops::Gelu{.tanh = true}, {plus_optional(b, x, bias)});
}

const Value* quick_gelu(Builder& b, Site& node) {
  return ops::swish(b, node.input(0), node.real("alpha", 1.702));
}

const Value* bias_split_gelu(Builder& b, Site& node) {
  const Value* x = b.add(node.input(0), node.input(1));
  const std::int64_t axis = to_axis(-1, x->rank());
  const Size half = floor_div(x->shape()[axis], 2);
  b.symbols().unify(half * 2, x->shape()[axis], "two equal halves and the features");
  return b.mul(b.slice(x, axis, 0, half), b.call(ops::Gelu{}, {b.slice(x, axis, half, half)}));
}

const Value* fused_matmul(Builder& b, Site& node) {
  const auto operand = [&](std::size_t index, const std::string& letter) {
    const Value* x = node.input(index);
    const bool batch_moves = node.flag("transBatch" + letter);
    const bool transposed = node.flag("trans" + letter);
    if (x->rank() < 2) return x;
    Axes order = axes_between(0, x->rank());
    // The rows then lie on the first axis, before those of the batch.
    if (batch_moves) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (transposed) std::swap(order.back(), order.end()[-2]);
    return b.transpose(x, order);
  };
  const Value* left = operand(0, "A");
  const Value* right = operand(1, "B");
  const double alpha = node.real("alpha", 1);
  if (alpha == 1) return b.matmul(left, right);
  const Value* wide = ops::with_room_to_scale(b, left);
  return b.cast(b.mul(b.matmul(wide, ops::with_room_to_scale(b, right)), alpha), left->dtype());
}

const Value* channels_last_convolution(Builder& b, Site& node) {
  const auto channels_first = [&](const Value* x) { return b.transpose(x, {0, 3, 1, 2}); };
  const Values operands = {channels_first(node.input(0)), channels_first(node.input(1)),
                           node.optional_input(2)};
  return b.transpose(node.apply_as("Conv", operands), {0, 2, 3, 1});
}

const Value* channels_last_max_pool(Builder& b, Site& node) {
  return with_channels_first(b, node.input(0),
                             [&](const Value* x) { return node.apply_as("MaxPool", {x}); });
}

const Value* activated(Builder& b, Site& node, const Value* x) {
  const std::string kind = node.text("activation", "");
  const auto given = node.find<std::vector<double>>("activation_params");
  const auto parameter = [&](std::size_t index) {
    require(given && index < given->size(), "activation_params is too short for {}", kind);
    return (*given)[index];
  };
  if (kind == "LeakyRelu") return ops::leaky_relu(b, x, parameter(0));
  if (kind == "HardSigmoid") return ops::hard_sigmoid(b, x, parameter(0), parameter(1));
  if (kind == "Clip") return b.min(b.max(x, parameter(0)), parameter(1));
  if (kind == "Relu" || kind == "Sigmoid" || kind == "Tanh") return node.apply_as(kind, {x});
  require(kind.empty(), "the activation {} is not supported", in_quotes(kind));
  return x;
}

const Value* fused_convolution(Builder& b, Site& node) {
  const Value* y = node.apply_as("Conv", {node.input(0), node.input(1), node.optional_input(2)});
  return activated(b, node, plus_optional(b, y, node.optional_input(3)));
}

const Value* fused_gemm(Builder& /*b*/, Site& node) {
  static constexpr auto kActivations =
      std::to_array<std::string_view>({"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid",
                                       "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  const auto kind = node.get<std::string>("activation");
  require(std::ranges::count(kActivations, kind) > 0, "the activation {} is not supported",
          in_quotes(kind));
  const Value* y = node.apply_as("Gemm", {node.input(0), node.input(1), node.optional_input(2)});
  return node.apply_as(kind, {y}, "activation_");
}

}  // namespace

void add_microsoft(Importers& table) {
  table.add("com.microsoft.BiasAdd", [](Builder& b, Site& node) {
    return b.add(b.add(node.input(0), node.input(1)), node.input(2));
  });
  table.add("com.microsoft.BiasGelu", exact_gelu);
  table.add("com.microsoft.BiasSplitGelu", bias_split_gelu);
  table.add("com.microsoft.FastGelu", [](Builder& b, Site& node) {
    return fast_gelu(b, node.input(0), node.optional_input(1));
  });
  table.add("com.microsoft.FusedConv", fused_convolution);
  table.add("com.microsoft.FusedGemm", fused_gemm);
  table.add("com.microsoft.FusedMatMul", fused_matmul);
  table.add("com.microsoft.Gelu", exact_gelu);
  table.add("com.microsoft.GemmFastGelu", [](Builder& b, Site& node) {
    return fast_gelu(b, b.matmul(node.input(0), node.input(1)), node.optional_input(2));
  });
  table.add("com.microsoft.NhwcConv", channels_last_convolution);
  table.add("com.microsoft.NhwcMaxPool", channels_last_max_pool);
  table.add("com.microsoft.QuickGelu", quick_gelu);
  table.add("com.microsoft.TransposeMatMul", fused_matmul);
  add_microsoft_attention(table);
  add_microsoft_experts(table);
  add_microsoft_group_query(table);
  add_microsoft_normalization(table);
  add_microsoft_quantization(table);
  add_microsoft_recurrent(table);
}

}  // namespace offramp::onnx
