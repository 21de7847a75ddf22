// Linear models, and support vector machines.

#include <numeric>

#include "import/onnx/operators/ml/ml.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"

namespace offramp::onnx::ml {
namespace {

using ops::ReduceKind;
using ops::UnaryKind;

const Value* affine(Builder& b, const Value* x, const Value* rows, const Reals& offsets) {
  const Value* y = b.call(ops::Linear(), {x, rows});
  return offsets.empty() ? y : b.add(y, constant_of(b, offsets));
}

const Value* linear_scores(Builder& b, Site& node, std::int64_t count, const Reals& offsets) {
  const Value* rows = matrix_of(b, reals_of(node, "coefficients"), count, "coefficients");
  return affine(b, samples_of(b, node), rows, offsets);
}

const Value* linear_regressor(Builder& b, Site& node) {
  const Value* y = linear_scores(b, node, node.integer("targets", 1), reals_of(node, "intercepts"));
  return transformed(b, y, node.text("post_transform", "NONE"));
}

Values linear_classifier(Builder& b, Site& node) {
  node.ignore("multi_class");
  const Dims labels = labels_of(node, "classlabels_ints");
  const Reals intercepts = reals_of(node, "intercepts");
  const std::int64_t count = intercepts.empty() ? std::ssize(labels) : std::ssize(intercepts);
  const Value* scores = linear_scores(b, node, count, intercepts);
  const std::string transform = node.text("post_transform", "NONE");
  if (count > 1) return {best_label(b, labels, scores), transformed(b, scores, transform)};
  return {label_above(b, labels, scores, 0),
          labels.size() == 2 ? of_both_classes(b, scores, true, transform) : scores};
}

/// [samples, vectors]. Where there are no support vectors, it only takes note of the attributes.
const Value* kernel_values(Builder& b, Site& node, std::int64_t count) {
  const std::string kind = node.text("kernel_type", "LINEAR");
  Reals parameters = reals_of(node, "kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  const Reals numbers = reals_of(node, "support_vectors");
  if (count == 0) return nullptr;
  const Value* x = samples_of(b, node);
  const Value* vectors = matrix_of(b, numbers, count, "support_vectors");
  if (kind == "RBF") {
    // Around the vectors' mean, little cancels.
    const Value* mean = b.reduce(ReduceKind::Mean, vectors, {0});
    x = b.sub(x, mean);
    vectors = b.sub(vectors, mean);
    const Value* squares = b.add(ops::sum_of_squares(b, x, {1}),
                                 b.reshape(ops::sum_of_squares(b, vectors, {1}), {1, count}));
    const Value* distances = b.sub(squares, b.call(ops::Linear(), {x, b.mul(vectors, 2)}));
    return b.unary(UnaryKind::Exp, b.mul(b.max(distances, 0), -gamma));
  }
  const Value* products = b.call(ops::Linear(), {x, vectors});
  if (kind == "LINEAR") return products;
  const Value* shifted = b.add(b.mul(products, gamma), parameters[1]);
  if (kind == "POLY") return b.binary(ops::BinaryKind::Pow, shifted, parameters[2]);
  require(kind == "SIGMOID", "there is no kernel_type {}", in_quotes(kind));
  return b.unary(UnaryKind::Tanh, shifted);
}

const Value* svm_regressor(Builder& b, Site& node) {
  require(node.text("post_transform", "NONE") == "NONE", "a post_transform is not supported");
  const Value* kernels = kernel_values(b, node, node.integer("n_supports", 0));
  const Value* rows = matrix_of(b, reals_of(node, "coefficients"), 1, "coefficients");
  const Value* y =
      affine(b, kernels != nullptr ? kernels : samples_of(b, node), rows, reals_of(node, "rho"));
  return node.flag("one_class") ? b.select(b.less(0, y), b.scalar(1, y->dtype()), -1) : y;
}

/// The contests of one class against another, in the order of libsvm.
class Pairs {
 public:
  explicit Pairs(std::int64_t classes) : classes_(classes), numbers_(classes * classes) {
    for (std::int64_t one = 0; one < classes; ++one) {
      for (std::int64_t other = one + 1; other < classes; ++other) {
        numbers_[one * classes + other] = numbers_[other * classes + one] = count_++;
      }
    }
  }

  std::int64_t count() const { return count_; }

  /// [pairs, vectors]. Each vector has a coefficient against each class but its own.
  Reals weights(const Dims& vectors_by_class, const Reals& coefficients) const {
    const std::int64_t vectors = std::ssize(coefficients) / (classes_ - 1);
    Reals rows(count_ * vectors);
    for (std::int64_t own = 0, vector = 0; own < classes_; ++own) {
      for (const std::int64_t end = vector + vectors_by_class[own]; vector < end; ++vector) {
        for (std::int64_t row = 0; row < classes_ - 1; ++row) {
          const std::int64_t pair = numbers_[own * classes_ + row + (row >= own ? 1 : 0)];
          rows[pair * vectors + vector] = coefficients[row * vectors + vector];
        }
      }
    }
    return rows;
  }

  /// From the first class's share of each pair, [samples, classes, classes]: each one's against
  /// each other.
  const Value* shares(Builder& b, const Value* of_first) const {
    const Value* numbers = b.reshape(constant_of(b, numbers_), {classes_, classes_});
    const Value* all = b.call(ops::Gather{1}, {of_first, numbers});
    const Value* offsets = ops::diagonal_offsets(b, classes_, classes_);
    return b.select(b.less(0, offsets), all, b.select(b.less(offsets, 0), b.sub(1, all), 0));
  }

 private:
  std::int64_t classes_;
  std::int64_t count_ = 0;
  Dims numbers_;
};

/// [samples, classes] that agree best with the shares of pairs, by the iteration of Wu, Lin and
/// Weng. It stops where libsvm does, which is far from the limit.
const Value* coupled(Builder& b, const Value* shares) {
  constexpr double kTolerance = 0.005;
  constexpr double kMostRounds = 100;
  const Size classes = shares->shape()[1];
  const auto count = static_cast<double>(classes.constant());
  const Value* losses = b.swap_axes(shares, 1, 2);
  const Value* diagonal = ops::sum_of_squares(b, losses, {2});
  const Value* form = b.select(b.equal(ops::diagonal_offsets(b, classes, classes), 0), diagonal,
                               b.sub(0, b.mul(shares, losses)));

  // The probabilities are [samples, classes, 1] here.
  const auto residuals = [&](Builder& s, const Value* p) {
    const Value* pulls = s.reduce(ReduceKind::Sum, s.mul(form, s.swap_axes(p, 1, 2)), {2});
    return s.sub(s.reduce(ReduceKind::Sum, s.mul(p, pulls), {1}), pulls);
  };
  const auto is_open = [&](Builder& s, const Value* p) {
    const Value* worst = s.reduce(ReduceKind::Max, s.unary(UnaryKind::Abs, residuals(s, p)), {1});
    return s.less_equal(kTolerance / count, worst);
  };
  const auto any = [](Builder& s, const Value* x) {
    return s.reshape(s.reduce(ReduceKind::Max, x, {0}), {});
  };
  const ops::Step adjust_one = [&](Builder& s, const Value* index, const Values& states) {
    const Value* is_it = s.equal(s.along_axis(s.iota(classes), 1, 3), index);
    const Value* steps = s.select(is_it, s.div(residuals(s, states[0]), diagonal), 0);
    const Value* total = s.add(s.reduce(ReduceKind::Sum, steps, {1}), 1);
    return Values{s.div(s.add(states[0], steps), total)};
  };
  const ops::Step round = [&](Builder& s, const Value* index, const Values& states) {
    const Value* adjusted = ops::loop(s, classes, {states[1]}, adjust_one)[0];
    const Value* p = s.select(is_open(s, states[1]), adjusted, states[1]);
    const Value* has_time = s.less(index, kMostRounds - 1);
    return Values{s.binary(ops::BinaryKind::And, any(s, is_open(s, p)), has_time), p};
  };
  const Value* even = b.full(diagonal->shape(), 1 / count, DType::Float32);
  return b.squeeze(ops::loop_while(b, {any(b, is_open(b, even)), even}, round)[1], {2});
}

Values svm_classifier(Builder& b, Site& node) {
  constexpr std::int64_t kMostWeights = std::int64_t{1} << 28;
  constexpr double kLeastShare = 1e-7;
  const Dims labels = labels_of(node, "classlabels_ints");
  const std::string transform = node.text("post_transform", "NONE");
  const Reals coefficients = reals_of(node, "coefficients");
  const Reals slopes = reals_of(node, "prob_a");
  const Reals shifts = reals_of(node, "prob_b");
  const Dims counts = node.integers("vectors_per_class", {});
  for (const std::int64_t count : counts) {
    require(count >= 0 && count <= std::ssize(coefficients), "a class cannot have {} vectors",
            count);
  }
  const std::int64_t classes = std::ssize(labels);
  const std::int64_t vectors = std::reduce(counts.begin(), counts.end());
  const Value* kernels = kernel_values(b, node, vectors);
  if (kernels == nullptr) {
    const Value* scores = linear_scores(b, node, classes, reals_of(node, "rho"));
    return {best_label(b, labels, scores), transformed(b, scores, transform)};
  }
  require(classes > 1 && counts.size() == labels.size() &&
              std::ssize(coefficients) == (classes - 1) * vectors,
          "its coefficients do not fit {} classes and {} vectors", classes, vectors);
  require(classes * std::max(classes, std::ssize(coefficients)) <= kMostWeights,
          "{} classes and {} vectors are too many", classes, vectors);

  const Pairs pairs(classes);
  const Value* rows = matrix_of(b, pairs.weights(counts, coefficients), pairs.count(), "its pairs");
  const Value* margins = affine(b, kernels, rows, reals_of(node, "rho"));
  const Value* wins = pairs.shares(b, b.cast(b.less(0, margins), DType::Float32));
  const Value* label = best_label(b, labels, b.squeeze(b.reduce(ReduceKind::Sum, wins, {2}), {2}));
  if (slopes.empty()) {
    return {label, classes == 2 ? of_both_classes(b, margins, transform != "NONE", transform)
                                : transformed(b, margins, transform)};
  }
  const Value* odds = b.add(b.mul(margins, constant_of(b, slopes)), constant_of(b, shifts));
  const Value* share = b.unary(UnaryKind::Sigmoid, b.sub(0, odds));
  share = b.min(b.max(share, kLeastShare), 1 - kLeastShare);
  return {label, transformed(b, coupled(b, pairs.shares(b, share)), transform)};
}

}  // namespace

void add_linear_models(Importers& table) {
  table.add("ai.onnx.ml.LinearClassifier", linear_classifier);
  table.add("ai.onnx.ml.LinearRegressor", linear_regressor);
  table.add("ai.onnx.ml.SVMClassifier", svm_classifier);
  table.add("ai.onnx.ml.SVMRegressor", svm_regressor);
}

}  // namespace offramp::onnx::ml
