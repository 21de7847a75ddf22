#include "import/onnx/operators/microsoft.h"
#include "ops/activation.h"
#include "ops/experts.h"
#include "ops/indexing.h"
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

const Value* mixture_of_experts(Builder& b, Site& node) {
  require(!node.flag("use_sparse_mixer"), "the sparse mixer is not supported");
  const Value* input = node.input(0);
  const Value* logits = node.input(1);
  require(input->rank() >= 2 && logits->rank() == 2, "the input {} does not fit the router's {}",
          input->type, logits->type);
  const Values top =
      b.apply(ops::TopK{1, node.integer("k", 1)}, {b.call(ops::Softmax{1}, {b.widen(logits)})});
  const Value* shares = top[0];
  const Value* choice = top[1];
  if (node.flag("normalize_routing_weights")) {
    shares = b.div(shares, b.reduce(ops::ReduceKind::Sum, shares, {1}));
  }

  const auto layer = [&](const Value* x, std::size_t operand) {
    const Value* weights = node.input(operand);
    require(weights->rank() == 3, "the experts {} must have three axes", weights->type);
    const Shape& shape = weights->shape();
    b.symbols().unify(shape[0], logits->shape()[1], "the numbers of experts");
    // Older models state the last two extents the other way round, for the same memory.
    if (shape[2] != x->shape()[2] && shape[1] == x->shape()[2]) {
      weights = b.reshape(weights, {shape[0], shape[2], shape[1]});
    }
    const Value* y = b.call(ops::RoutedLinear(), {x, weights, choice});
    const Value* bias = node.optional_input(operand + 1);
    return bias != nullptr ? b.add(y, b.call(ops::Gather(), {bias, choice})) : y;
  };
  const Value* x = b.reshape(input, {logits->shape()[0], 1, input->shape().back()});
  const Value* first = layer(x, 2);
  const Value* gated = node.optional_input(6) != nullptr ? layer(x, 6) : nullptr;
  const Value* y = b.widen(layer(Activation(node).apply(b, first, gated), 4));
  const Value* sum = b.reduce(ops::ReduceKind::Sum, b.mul(y, b.unsqueeze(shares, {2})), {1});
  return b.reshape(b.cast(sum, input->dtype()), input->shape());
}

}  // namespace

void add_microsoft_experts(Importers& table) { table.add("com.microsoft.MoE", mixture_of_experts); }

}  // namespace offramp::onnx
