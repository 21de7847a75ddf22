#include "import/onnx/operators/ml/ml.h"

#include <numbers>

#include "ops/activation.h"
#include "ops/indexing.h"
#include "tensor/elements.h"

namespace offramp::onnx::ml {
namespace {

using ops::ReduceKind;
using ops::UnaryKind;

/// Winitzki's approximation, which ONNX's own reference uses too.
const Value* probit(Builder& b, const Value* probability) {
  constexpr double kShape = 0.147;
  const Value* x = b.sub(b.mul(probability, 2), 1);
  const Value* log = b.unary(UnaryKind::Log, b.mul(b.sub(1, x), b.add(x, 1)));
  const Value* centre = b.add(b.mul(log, 0.5), 2 / (std::numbers::pi * kShape));
  const Value* root = b.unary(UnaryKind::Sqrt, b.sub(b.mul(centre, centre), b.div(log, kShape)));
  const Value* size = b.unary(UnaryKind::Sqrt, b.mul(b.sub(root, centre), 2));
  return b.mul(b.unary(UnaryKind::Sign, x), size);
}

/// Scores of zero stay so.
const Value* softmax_of_others(Builder& b, const Value* scores) {
  constexpr double kZero = 1e-7;
  const Value* shares =
      b.unary(UnaryKind::Exp, b.sub(scores, b.reduce(ReduceKind::Max, scores, {1})));
  shares = b.select(b.less(kZero, b.unary(UnaryKind::Abs, scores)), shares, 0);
  return b.div(shares, b.reduce(ReduceKind::Sum, shares, {1}));
}

}  // namespace

Reals reals_of(Site& node, const std::string& name) {
  if (const auto tensor = node.find<Tensor>(name + "_as_tensor")) return elements<double>(*tensor);
  return node.find<Reals>(name).value_or(Reals());
}

const Value* constant_of(Builder& b, const Reals& numbers, DType dtype) {
  return b.constant(make_tensor(dtype, {std::ssize(numbers)}, numbers));
}

const Value* constant_of(Builder& b, const Dims& numbers, DType dtype) {
  return b.constant(make_tensor(dtype, {std::ssize(numbers)}, numbers));
}

const Value* matrix_of(Builder& b, const Reals& numbers, std::int64_t rows, std::string_view name) {
  require(rows > 0 && std::ssize(numbers) % rows == 0, "{} has {}, which are not {} rows", name,
          counted(numbers.size(), "number"), rows);
  return b.constant(make_tensor(DType::Float32, {rows, std::ssize(numbers) / rows}, numbers));
}

const Value* samples_of(Builder& b, const Site& node, DType dtype) {
  const Value* x = node.input(0);
  require(x->rank() == 1 || x->rank() == 2, "the input must be [samples, features], but is {}",
          x->type);
  return b.with_rank(b.cast(x, dtype), 2);
}

Dims labels_of(Site& node, const std::string& name) {
  require(!node.has("classlabels_strings"),
          "its labels are strings, and Offramp computes only with numbers\n"
          "  hint: train it on the numbers of the classes, and look their names up afterwards");
  Dims labels = node.get<Dims>(name);
  require(!labels.empty(), "it has no labels");
  return labels;
}

const Value* best_label(Builder& b, const Dims& labels, const Value* scores) {
  require(scores->shape()[1] == std::ssize(labels), "it has {}, but scores {} classes",
          counted(labels.size(), "label"), scores->shape()[1]);
  const Value* best = b.squeeze(ops::arg_extreme(b, ReduceKind::Max, scores, 1), {1});
  if (labels == axes_between(0, std::ssize(labels))) return best;
  return b.call(ops::Gather(), {constant_of(b, labels), best});
}

const Value* label_above(Builder& b, const Dims& labels, const Value* score, double threshold) {
  const Dims pair = labels.size() == 2 ? labels : Dims{0, 1};
  return b.select(b.less(threshold, b.squeeze(score, {1})), b.size(pair[1]), b.size(pair[0]));
}

const Value* transformed(Builder& b, const Value* scores, const std::string& transform) {
  if (scores->shape()[1] == 1 && transform != "PROBIT") return scores;
  if (transform == "LOGISTIC") return b.unary(UnaryKind::Sigmoid, scores);
  if (transform == "SOFTMAX") return b.call(ops::Softmax{1}, {scores});
  if (transform == "SOFTMAX_ZERO") return softmax_of_others(b, scores);
  if (transform == "PROBIT") return probit(b, scores);
  require(transform == "NONE", "there is no post_transform {}", in_quotes(transform));
  return scores;
}

const Value* of_both_classes(Builder& b, const Value* score, bool is_probability,
                             const std::string& transform) {
  const bool is_share = is_probability && transform != "LOGISTIC";
  const Value* both = b.concat({b.sub(is_share ? 1 : 0, score), score}, 1);
  return transform == "LOGISTIC" || transform == "PROBIT" ? transformed(b, both, transform) : both;
}

}  // namespace offramp::onnx::ml
