#include <array>
#include <cmath>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/loss.h"

// Losses are computed in float32 at least.

namespace offramp::torch {
namespace {

using ops::LossReduction;
using ops::ReduceKind;
using ops::UnaryKind;

/// The loss of each element.
using Terms = const Value*(Builder& b, Call& call, const Value* x, const Value* target);

const Value* operand(Builder& b, Call& call, const std::string& name) {
  return b.widen(typed(b, call, name));
}

LossReduction read_reduction(Call& call) {
  constexpr std::array kReductions = {LossReduction::None, LossReduction::Mean, LossReduction::Sum};
  const std::int64_t number = call.integer("reduction", 1);
  require(number >= 0 && number < std::ssize(kReductions), "there is no reduction {}", number);
  return kReductions[number];
}

const Value* over_all(Builder& b, ReduceKind kind, const Value* x) {
  return b.reshape(b.reduce(kind, x, axes_between(0, x->rank())), {});
}

const Value* reduced(Builder& b, Call& call, const Value* terms) {
  const LossReduction reduction = read_reduction(call);
  if (reduction != LossReduction::None) {
    terms =
        over_all(b, reduction == LossReduction::Sum ? ReduceKind::Sum : ReduceKind::Mean, terms);
  }
  return b.cast(terms, call.result_dtype());
}

auto elementwise_loss(Terms* terms_of) {
  return [terms_of](Builder& b, Call& call) {
    const Value* x = operand(b, call, "self");
    const Value* terms = terms_of(b, call, x, operand(b, call, "target"));
    if (call.has("weight")) terms = b.mul(terms, operand(b, call, "weight"));
    return reduced(b, call, terms);
  };
}

const Value* absolute_error(Builder& b, Call& /*call*/, const Value* x, const Value* target) {
  return b.unary(UnaryKind::Abs, b.sub(x, target));
}

const Value* squared_error(Builder& b, Call& /*call*/, const Value* x, const Value* target) {
  const Value* error = b.sub(x, target);
  return b.mul(error, error);
}

/// Half the square of `error` up to `knee`, and a straight line from there on.
const Value* huber_curve(Builder& b, const Value* error, double knee) {
  const Value* near = b.min(error, knee);
  return b.mul(near, b.sub(error, b.mul(near, 0.5)));
}

const Value* huber(Builder& b, Call& call, const Value* x, const Value* target) {
  return huber_curve(b, absolute_error(b, call, x, target), call.real("delta", 1));
}

const Value* smooth_l1(Builder& b, Call& call, const Value* x, const Value* target) {
  const Value* error = absolute_error(b, call, x, target);
  const double beta = call.real("beta", 1);
  return beta == 0 ? error : b.div(huber_curve(b, error, beta), beta);
}

const Value* binary_cross_entropy(Builder& b, Call& /*call*/, const Value* x, const Value* target) {
  constexpr double kLowestLogarithm = -100;
  const Value* yes = b.max(b.unary(UnaryKind::Log, x), kLowestLogarithm);
  const Value* no = b.max(b.unary(UnaryKind::Log1p, b.unary(UnaryKind::Neg, x)), kLowestLogarithm);
  const Value* if_no = b.mul(b.sub(target, 1), no);
  return b.sub(if_no, b.mul(target, yes));
}

const Value* binary_cross_entropy_with_logits(Builder& b, Call& call, const Value* x,
                                              const Value* target) {
  const Value* surprise = ops::softplus(b, b.unary(UnaryKind::Neg, x));
  if (call.has("pos_weight")) {
    const Value* extra = b.mul(b.sub(operand(b, call, "pos_weight"), 1), target);
    surprise = b.mul(surprise, b.add(extra, 1));
  }
  return b.add(b.mul(b.sub(1, target), x), surprise);
}

const Value* kl_div(Builder& b, Call& call, const Value* x, const Value* target) {
  if (call.flag("log_target")) {
    const Value* probability = b.unary(UnaryKind::Exp, target);
    return b.mul(probability, b.sub(target, x));
  }
  const Value* logarithm = b.unary(UnaryKind::Log, target);
  return b.mul(target, b.sub(b.select(b.equal(target, 0), 0, logarithm), x));
}

const Value* soft_margin(Builder& b, Call& /*call*/, const Value* x, const Value* target) {
  return ops::softplus(b, b.unary(UnaryKind::Neg, b.mul(x, target)));
}

const Value* hinge_embedding(Builder& b, Call& call, const Value* x, const Value* target) {
  const Value* short_by = b.max(b.sub(call.real("margin", 1), x), 0);
  const Value* if_apart = b.select(b.equal(target, 1), 0, short_by);
  return b.add(if_apart, b.select(b.equal(target, -1), 0, x));
}

const Value* margin_ranking(Builder& b, Call& call) {
  const Value* first = operand(b, call, "input1");
  const Value* lead = b.sub(first, operand(b, call, "input2"));
  const Value* earned = b.mul(lead, operand(b, call, "target"));
  return reduced(b, call, b.max(b.sub(call.real("margin", 0), earned), 0));
}

/// A loss over [batch, classes, ...]. A lone sample counts as a batch of one.
class Classification {
 public:
  Classification(Builder& b, Call& call)
      : b_(b),
        call_(call),
        scores_(operand(b, call, "self")),
        targets_(call.tensor("target")),
        is_lone_(scores_->rank() == 1),
        settings_{call.has("weight") ? operand(b, call, "weight") : nullptr,
                  call.integer("ignore_index", -100), read_reduction(call)} {
    if (is_lone_) {
      scores_ = b.with_rank(scores_, 2);
      targets_ = b.with_rank(targets_, is_float(targets_->dtype()) ? 2 : 1);
    }
    of_rank_at_least(scores_, 2, "the input");
  }

  const Value* likelihood() const { return finished(likelihood_of(scores_)); }

  const Value* cross_entropy(double smoothing) const {
    const Value* scores = ops::log_softmax(b_, scores_, 1);
    const Value* classes = b_.cast(b_.size(scores->shape()[1]), scores->dtype());
    const Value* floor = b_.div(smoothing, classes);
    if (is_float(targets_->dtype())) {
      const Value* shares = b_.mul(b_.cast(targets_, scores->dtype()), 1 - smoothing);
      return finished(reduced(b_, call_, surprise(scores, b_.add(shares, floor))));
    }
    const Value* loss = likelihood_of(scores);
    if (smoothing == 0) return finished(loss);

    const Value* ignored =
        b_.equal(b_.cast(targets_, DType::Int64), b_.size(*settings_.ignored_class));
    const Value* even = b_.select(ignored, 0, surprise(scores, floor));
    if (settings_.reduction != LossReduction::None) even = over_all(b_, ReduceKind::Sum, even);
    if (settings_.reduction == LossReduction::Mean) even = b_.div(even, total_weight());
    return finished(b_.add(b_.mul(loss, 1 - smoothing), even));
  }

 private:
  const Value* likelihood_of(const Value* scores) const {
    return ops::negative_log_likelihood(b_, scores, targets_, settings_);
  }

  /// What a mean divides by. It is the summed loss of scores that are all -1.
  const Value* total_weight() const {
    ops::LossSettings summed = settings_;
    summed.reduction = LossReduction::Sum;
    const Value* scores = b_.full(scores_->shape(), -1, scores_->dtype());
    return ops::negative_log_likelihood(b_, scores, targets_, summed);
  }

  /// The loss of each sample, if each class has its share of being the right one.
  const Value* surprise(const Value* scores, const Value* shares) const {
    const Value* terms = b_.mul(scores, shares);
    if (const Value* weights = settings_.class_weights) {
      terms = b_.mul(terms, b_.along_axis(weights, 1, terms->rank()));
    }
    return b_.unary(UnaryKind::Neg, b_.squeeze(b_.reduce(ReduceKind::Sum, terms, {1}), {1}));
  }

  const Value* finished(const Value* loss) const {
    return b_.cast(is_lone_ ? b_.reshape(loss, {}) : loss, call_.result_dtype());
  }

  Builder& b_;
  Call& call_;
  const Value* scores_;
  const Value* targets_;
  bool is_lone_;
  ops::LossSettings settings_;
};

Values nll_loss(Builder& b, Call& call) {
  return without_gradient_results(call, {Classification(b, call).likelihood()});
}

const Value* cross_entropy(Builder& b, Call& call) {
  return Classification(b, call).cross_entropy(call.real("label_smoothing", 0));
}

}  // namespace

void add_losses(Importers& table) {
  for (const char* name :
       {"nll_loss", "nll_loss2d", "nll_loss2d_forward", "nll_loss_forward", "nll_loss_nd"}) {
    table.add(name, nll_loss);
  }
  table.add("binary_cross_entropy", elementwise_loss(binary_cross_entropy));
  table.add("binary_cross_entropy_with_logits", elementwise_loss(binary_cross_entropy_with_logits));
  table.add("cross_entropy_loss", cross_entropy);
  table.add("hinge_embedding_loss", elementwise_loss(hinge_embedding));
  table.add("huber_loss", elementwise_loss(huber));
  table.add("kl_div", elementwise_loss(kl_div));
  table.add("l1_loss", elementwise_loss(absolute_error));
  table.add("margin_ranking_loss", margin_ranking);
  table.add("mse_loss", elementwise_loss(squared_error));
  table.add("smooth_l1_loss", elementwise_loss(smooth_l1));
  table.add("soft_margin_loss", elementwise_loss(soft_margin));
  add_distances(table);
}

}  // namespace offramp::torch
