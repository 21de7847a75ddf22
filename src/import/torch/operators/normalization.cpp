#include "ops/normalization.h"

#include <limits>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/casts.h"

namespace offramp::torch {
namespace {

double read_epsilon(Call& call) { return call.real("eps", 1e-5); }

/// The input, with the weight and the bias in `shape`, all in a type that holds each of them.
Values affine_operands(Builder& b, Call& call, const Shape& shape) {
  Values operands = {typed(b, call, "input"), call.optional_tensor("weight"),
                     call.optional_tensor("bias")};
  DType dtype = operands[0]->dtype();
  require(is_float(dtype), "the input must hold floats, but is {}", operands[0]->type);
  for (const Value* x : operands)
    dtype = x != nullptr ? ops::wider_float(dtype, x->dtype()) : dtype;
  operands[0] = b.cast(operands[0], dtype);
  for (const std::size_t index : {1, 2}) {
    const Value*& parameter = operands[index];
    parameter = parameter != nullptr ? b.reshape(b.cast(parameter, dtype), shape)
                                     : b.full(shape, index == 1 ? 1 : 0, dtype);
  }
  return operands;
}

Values channel_operands(Builder& b, Call& call) {
  const Value* x = of_rank_at_least(call.tensor("input"), 2, "the input");
  return affine_operands(b, call, {x->shape()[1]});
}

const Value* inverse_deviation(Builder& b, const Value* variance, double epsilon) {
  return b.div(1, b.unary(ops::UnaryKind::Sqrt, b.add(variance, epsilon)));
}

/// As many of `results` as the operator has, in the types that it gives them.
Values typed_results(Builder& b, const Call& call, Values results) {
  results.resize(call.result_count());
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (results[index] != nullptr)
      results[index] = b.cast(results[index], call.result_dtype(index));
  }
  return results;
}

void expect_no_update(const Call& call) {
  require(!call.has("running_mean") && !call.has("running_var"),
          "it updates its running statistics, as in training. Call eval() on the model before "
          "exporting");
}

const Value* by_running_statistics(Builder& b, Call& call) {
  Values operands = channel_operands(b, call);
  operands.insert(operands.end(), {call.tensor("running_mean"), call.tensor("running_var")});
  return b.call(ops::BatchNorm{read_epsilon(call)}, operands);
}

Values batch_norm(Builder& b, Call& call) {
  for (const char* name : {"cudnn_enabled", "momentum"}) call.ignore(name);
  if (!call.flag("training")) {
    // The CPU saves no statistics, and what other devices save serves only the backward pass.
    const bool saves_nothing = call.result_count() > 1 && call.result_shape(1) == Shape{0};
    const Value* saved = saves_nothing ? b.full({0}, 0, call.result_dtype(1)) : nullptr;
    return typed_results(b, call, {by_running_statistics(b, call), saved, saved});
  }
  expect_no_update(call);
  Values operands = channel_operands(b, call);
  Axes axes = axes_between(1, operands[0]->rank());
  axes[0] = 0;
  const ops::Moments moments = ops::moments(b, operands[0], axes);
  const Value* mean = flattened(b, moments.mean);
  const Value* variance = flattened(b, moments.variance);
  operands.insert(operands.end(), {mean, variance});
  const ops::BatchNorm op = {read_epsilon(call)};
  return typed_results(b, call,
                       {b.call(op, operands), mean, inverse_deviation(b, variance, op.epsilon)});
}

Values instance_norm(Builder& b, Call& call) {
  for (const char* name : {"cudnn_enabled", "momentum"}) call.ignore(name);
  if (!call.flag("use_input_stats"))
    return typed_results(b, call, {by_running_statistics(b, call)});
  expect_no_update(call);
  const Values in = channel_operands(b, call);
  return typed_results(b, call, {ops::instance_norm(b, in[0], in[1], in[2], read_epsilon(call))});
}

Values group_norm(Builder& b, Call& call) {
  for (const char* name : {"C", "HxW", "N", "cudnn_enabled"}) call.ignore(name);
  const Values in = channel_operands(b, call);
  const std::int64_t groups = call.integer(call.has("group") ? "group" : "num_groups");
  const double epsilon = read_epsilon(call);
  const Value* y = ops::group_norm(b, in[0], groups, in[1], in[2], epsilon);
  if (call.result_count() == 1) return typed_results(b, call, {y});

  const Size members = floor_div(product(extents_between(y, 1, y->rank())), groups);
  const Value* grouped = b.reshape(in[0], {y->shape()[0], groups, members});
  const ops::Moments moments = ops::moments(b, grouped, {2});
  const Value* inverse = inverse_deviation(b, moments.variance, epsilon);
  return typed_results(b, call, {y, b.squeeze(moments.mean, {2}), b.squeeze(inverse, {2})});
}

/// The last axes, which `normalized_shape` describes, and the operands of a norm over them.
std::pair<Axes, Values> over_last_axes(Builder& b, Call& call) {
  const Value* x = call.tensor("input");
  const std::int64_t first = x->rank() - std::ssize(call.sizes("normalized_shape"));
  const Shape normalized = extents_between(x, first, x->rank());
  return {axes_between(first, x->rank()),
          affine_operands(b, call, joined(Shape(first, 1), normalized))};
}

Values layer_norm(Builder& b, Call& call) {
  call.ignore("cudnn_enable");
  const auto [axes, in] = over_last_axes(b, call);
  const ops::LayerNorm op = {axes, read_epsilon(call)};
  const Value* y = b.call(op, in);
  if (call.result_count() == 1) return typed_results(b, call, {y});
  const ops::Moments moments = ops::moments(b, in[0], axes);
  return typed_results(b, call,
                       {y, moments.mean, inverse_deviation(b, moments.variance, op.epsilon)});
}

Values rms_norm(Builder& b, Call& call) {
  const auto [axes, in] = over_last_axes(b, call);
  // That of the type in which PyTorch computes it.
  const double epsilon = call.result_dtype() == DType::Float64
                             ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
  const ops::RmsNorm op = {axes, call.real("eps", epsilon)};
  return typed_results(b, call, {b.call(op, {in[0], in[1]})});
}

Values weight_norm(Builder& b, Call& call) {
  const Value* direction = b.widen(call.tensor("v"));
  Axes axes = axes_between(0, direction->rank());
  // -1 stands for no axis, and not for the last.
  if (call.integer("dim", 0) != -1) std::erase(axes, call.axis("dim", direction->rank(), 0));
  const Value* norm = ops::l2_norm(b, direction, axes);
  const Value* factor = b.div(b.cast(call.tensor("g"), norm->dtype()), norm);
  return typed_results(b, call, {b.mul(direction, factor), norm});
}

}  // namespace

void add_normalization(Importers& table) {
  for (const char* name :
       {"_batch_norm_no_update", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training",
        "batch_norm", "cudnn_batch_norm", "native_batch_norm"}) {
    table.add(name, batch_norm);
  }
  table.add("_fused_rms_norm", rms_norm);
  table.add("_weight_norm", weight_norm);
  table.add("_weight_norm_interface", weight_norm);
  table.add("group_norm", group_norm);
  table.add("instance_norm", instance_norm);
  table.add("layer_norm", layer_norm);
  table.add("native_group_norm", group_norm);
  table.add("native_layer_norm", layer_norm);
  table.add("rms_norm", rms_norm);
}

}  // namespace offramp::torch
