#include <array>

#include "import/onnx/operators/microsoft.h"
#include "ops/activation.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "ops/sorting.h"

namespace offramp::onnx {
namespace {

/// The activation between an expert's products.
class Activation {
 public:
  explicit Activation(Site& node)
      : kind_(node.text("activation_type", "relu")),
        fusion_(node.integer("swiglu_fusion", 0)),
        alpha_(node.real("activation_alpha", 1)),
        beta_(node.real("activation_beta", 0)),
        limit_(node.find<double>("swiglu_limit")) {}

  /// `gated` is the result of the third product, if there is one.
  const Value* apply(Builder& b, const Value* x, const Value* gated) const {
    if (kind_ != "swiglu") return gated != nullptr ? b.mul(plain(b, x), gated) : plain(b, x);
    require(fusion_ >= 0 && fusion_ <= 2, "swiglu_fusion is {}, and not 0, 1 or 2", fusion_);
    require((fusion_ == 0) == (gated != nullptr),
            "swiglu takes either fc3_experts_weights or a swiglu_fusion");
    if (fusion_ != 0) {
      const Size half = floor_div(x->shape()[2], 2);
      const Size step = fusion_ == 1 ? 2 : 1;
      gated = b.slice(x, 2, fusion_ == 1 ? 1 : half, half, step);
      x = b.slice(x, 2, 0, half, step);
    }
    if (limit_) {
      x = b.min(x, *limit_);
      gated = b.max(b.min(gated, *limit_), -*limit_);
    }
    return b.mul(ops::swish(b, x, alpha_), b.add(gated, beta_));
  }

 private:
  const Value* plain(Builder& b, const Value* x) const {
    if (kind_ == "relu") return b.unary(ops::UnaryKind::Relu, x);
    if (kind_ == "gelu") return b.call(ops::Gelu{.tanh = true}, {x});
    if (kind_ == "silu") return ops::swish(b, x, 1);
    require(kind_ == "identity", "the activation {} is not supported", in_quotes(kind_));
    return x;
  }

  std::string kind_;
  std::int64_t fusion_;
  double alpha_;
  double beta_;
  std::optional<double> limit_;
};

/// One product of each expert. The weights are null if there is no such product.
struct Layer {
  const Value* weights = nullptr;
  const Value* bias = nullptr;
};

/// Each token's shares of its experts, and their numbers. `given` may hold the shares of all.
Values route(Builder& b, Site& node, const Value* logits, const Value* given) {
  require(!node.flag("use_sparse_mixer"), "the sparse mixer is not supported");
  const Value* scores = given != nullptr ? logits : b.call(ops::Softmax{1}, {b.widen(logits)});
  Values top = b.apply(ops::TopK{1, node.integer("k", 1)}, {scores});
  if (given != nullptr) top[0] = b.widen(b.call(ops::GatherElements{1}, {given, top[1]}));
  if (node.flag("normalize_routing_weights")) {
    top[0] = b.div(top[0], b.reduce(ops::ReduceKind::Sum, top[0], {1}));
  }
  return top;
}

const Value* mix(Builder& b, Site& node, const std::array<Layer, 3>& layers,
                 const Value* given_shares) {
  const Value* input = node.input(0);
  const Value* logits = node.input(1);
  require(input->rank() >= 2 && logits->rank() == 2, "the input {} does not fit the router's {}",
          input->type, logits->type);
  const Values routes = route(b, node, logits, given_shares);
  const Value* choice = routes[1];

  const auto apply = [&](const Layer& layer, const Value* x) {
    const Value* weights = layer.weights;
    require(weights->rank() == 3, "the experts {} must have three axes", weights->type);
    const Shape& shape = weights->shape();
    b.symbols().unify(shape[0], logits->shape()[1], "the numbers of experts");
    // Older models state the last two extents the other way round, for the same memory.
    if (shape[2] != x->shape()[2] && shape[1] == x->shape()[2]) {
      weights = b.reshape(weights, {shape[0], shape[2], shape[1]});
    }
    const Value* y = b.call(ops::RoutedLinear(), {x, weights, choice});
    return layer.bias != nullptr ? b.add(y, b.call(ops::Gather(), {layer.bias, choice})) : y;
  };
  const Value* x = b.reshape(input, {logits->shape()[0], 1, input->shape().back()});
  const Value* first = apply(layers[0], x);
  const Value* gated = layers[2].weights != nullptr ? apply(layers[2], x) : nullptr;
  const Value* y = b.widen(apply(layers[1], Activation(node).apply(b, first, gated)));
  const Value* sum = b.reduce(ops::ReduceKind::Sum, b.mul(y, b.unsqueeze(routes[0], {2})), {1});
  return b.reshape(b.cast(sum, input->dtype()), input->shape());
}

const Value* mixture_of_experts(Builder& b, Site& node) {
  const std::array<Layer, 3> layers = {{{node.input(2), node.optional_input(3)},
                                        {node.input(4), node.optional_input(5)},
                                        {node.optional_input(6), node.optional_input(7)}}};
  return mix(b, node, layers, nullptr);
}

/// The scales are [experts, columns], or [experts, columns, blocks].
Layer quantized_layer(Builder& b, Site& node, std::size_t number) {
  const std::size_t first = 2 + 3 * number;
  if (number == 2 && node.optional_input(first) == nullptr) return {};
  const std::int64_t bits = node.integer("expert_weight_bits", 4);
  const Value* codes = unpacked_codes(b, node.input(first), bits);
  const Value* scales = b.cast(node.input(first + 1), node.input(0)->dtype());
  require(codes->rank() == 3 && is_static(codes->shape()) && scales->rank() >= 2 &&
              is_static(scales->shape()) && product(scales->shape()) != 0,
          "the scales {} do not fit the experts {}", scales->type, codes->type);
  const Value* zeros =
      unpacked_zero_points(b, node.optional_input(11 + number), bits, scales->shape());
  const Shape rows = {scales->shape()[0], scales->shape()[1]};
  const Size depth = floor_div(product(codes->shape()), product(rows));
  const std::int64_t stated = node.integer("block_size", 0);
  const ops::Dequantize op = {2, stated > 0 && scales->rank() > 2 ? stated : depth.constant()};
  require(op.block_size > 0, "the experts {} are too small for their scales", codes->type);
  const Shape blocks = {rows[0], rows[1], ceil_div(depth, op.block_size)};
  const Values operands = {b.reshape(codes, {rows[0], rows[1], depth}), b.reshape(scales, blocks),
                           b.reshape(zeros, blocks)};
  return {b.call(op, operands), node.optional_input(first + 2)};
}

const Value* quantized_mixture_of_experts(Builder& b, Site& node) {
  const std::string kind = node.text("quant_type", "int");
  require(kind == "int", "the quant_type {} is not supported", in_quotes(kind));
  require(node.integer("weights_prepacked", 0) != 1,
          "weights in a GPU kernel's own layout are not supported");
  const std::array layers = {quantized_layer(b, node, 0), quantized_layer(b, node, 1),
                             quantized_layer(b, node, 2)};
  return mix(b, node, layers, node.optional_input(14));
}

}  // namespace

void add_microsoft_experts(Importers& table) {
  table.add("com.microsoft.MoE", mixture_of_experts);
  table.add("com.microsoft.QMoE", quantized_mixture_of_experts);
}

}  // namespace offramp::onnx
