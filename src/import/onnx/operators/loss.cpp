#include "ops/loss.h"

#include "import/onnx/importers.h"
#include "ops/activation.h"

namespace offramp::onnx {
namespace {

const Value* likelihood_loss(Builder& b, Site& node, const Value* scores) {
  const ops::LossSettings settings = {
      .class_weights = node.optional_input(2),
      .ignored_class = node.find<std::int64_t>("ignore_index"),
      .reduction = parse_enum<ops::LossReduction>(node.text("reduction", "mean"))};
  return ops::negative_log_likelihood(b, scores, node.input(1), settings);
}

Values softmax_cross_entropy(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* scores = ops::log_softmax(b, b.widen(x), 1);
  return {b.cast(likelihood_loss(b, node, scores), x->dtype()), b.cast(scores, x->dtype())};
}

}  // namespace

void add_loss(Importers& table) {
  table.add("NegativeLogLikelihoodLoss",
            [](Builder& b, Site& node) { return likelihood_loss(b, node, node.input(0)); });
  table.add("SoftmaxCrossEntropyLoss", softmax_cross_entropy);
}

}  // namespace offramp::onnx
