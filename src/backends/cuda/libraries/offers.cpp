#include "backends/cuda/libraries/offers.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/libraries/libraries.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"
#include "ops/activation.h"
#include "ops/movement.h"

namespace offramp::cuda {
namespace {

/// The start of a group's epilogue, which a library can do.
struct Prefix {
  const Value* done = nullptr;
  Epilogue epilogue = {};
  const Value* bias = nullptr;
  const Value* residual = nullptr;
};

const Node* only_reader(const Group& group, const Value* value) {
  const Node* reader = nullptr;
  for (const Node* node : group.nodes) {
    if (node->op.as<ops::Reshape>() || std::ranges::count(node->inputs, value, home_of) == 0)
      continue;
    if (reader != nullptr) return nullptr;
    reader = node;
  }
  return reader;
}

/// What `node` adds to `value`, if that is in memory.
const Value* addend(const Group& group, const Node& node, const Value* value) {
  const auto* op = node.op.as<ops::Binary>();
  if (op == nullptr || op->kind != ops::BinaryKind::Add) return nullptr;
  const Value* other = node.input(home_of(node.input(0)) == value ? 1 : 0);
  return std::ranges::count(group.nodes, home_of(other)->producer) == 0 ? other : nullptr;
}

Prefix find_prefix(const Group& group) {
  const Shape& shape = group.anchor->output()->shape();
  Prefix prefix = {group.anchor->output()};
  while (const Node* node = only_reader(group, prefix.done)) {
    const auto* unary = node->op.as<ops::Unary>();
    const auto* gelu = node->op.as<ops::Gelu>();
    const Value* other = addend(group, *node, prefix.done);
    if (prefix.epilogue.activation != Activation::None) break;
    if (std::ranges::count(group.stored, prefix.done) > 0) break;
    if (other && prefix.epilogue == Epilogue() && other->rank() > 0 &&
        other->shape().back() == shape.back() && product(other->shape()) == shape.back()) {
      prefix.bias = other;
      prefix.epilogue.bias = true;
    } else if (other && !prefix.residual && product(other->shape()) == product(shape)) {
      prefix.residual = other;
      prefix.epilogue.residual = true;
    } else if (unary && unary->kind == ops::UnaryKind::Relu) {
      prefix.epilogue.activation = Activation::Relu;
    } else if (gelu && gelu->tanh && !group.anchor->op.as<ImageConvolution>() &&
               is_half(prefix.done->dtype())) {
      prefix.epilogue.activation = Activation::GeluTanh;
    } else {
      break;
    }
    prefix.done = node->output();
  }
  return prefix;
}

MatrixProblemOf<Size> matrix_problem(const Node& node) {
  const Shape& left = node.input(0)->shape();
  const Shape& result = node.output()->shape();
  MatrixProblemOf<Size> problem = {node.output()->dtype(), 1,
                                   product(std::span(result).first(result.size() - 1)),
                                   result.back(), left.back()};
  problem.left = {0, problem.depth, 1};
  problem.right = {0, 1, problem.depth};
  const auto* op = node.op.as<BatchedProduct>();
  if (op == nullptr) return problem;
  if (!op->transposed) problem.right = {0, problem.columns, 1};
  if (node.input(1)->shape()[0] == 1) return problem;
  problem.batch = result[0];
  problem.rows = result[1];
  problem.left.batch = left[0] == 1 ? 0 : problem.rows * problem.depth;
  problem.right.batch = problem.depth * problem.columns;
  return problem;
}

ConvolutionProblemOf<Size> convolution_problem(const Node& node) {
  const auto& op = *node.op.as<ImageConvolution>();
  const auto listed = [](const Shape& shape) { return std::vector(shape.begin(), shape.end()); };
  ConvolutionProblemOf<Size> problem = {node.output()->dtype(),
                                        listed(node.input(0)->shape()),
                                        listed(node.input(1)->shape()),
                                        listed(op.shape),
                                        op.strides,
                                        op.dilations,
                                        listed(op.pads_before),
                                        listed(op.pads_after)};
  problem.filters[0] = problem.result.back();
  return problem;
}

/// cuDNN compiles a kernel for each shape of a convolution with any other epilogue.
bool is_precompiled_in_cudnn(const Epilogue& epilogue, DType dtype) {
  return epilogue == Epilogue() ||
         (epilogue.bias && (dtype == DType::Float32 || dtype == DType::Float16));
}

Commands product_commands(const Group& group, const Workshop& workshop, const Prefix& prefix,
                          int rank) {
  const Node& node = *group.anchor;
  const Value* result = group.stored[0];
  const bool has_room = result->dtype() == node.output()->dtype() && !group.alternates[0];
  const Value* holder = has_room ? result : node.output();
  LibraryCall call = {{},
                      rank,
                      {{group.operand_of(node.input(0))}, {group.operand_of(node.input(1))}},
                      group.operand_of(holder)};
  const auto pose = [&](auto problem) {
    problem.epilogue = prefix.epilogue;
    problem.allows_tf32 = workshop.target.allows_tf32;
    call.problem = std::move(problem);
  };
  node.op.as<ImageConvolution>() ? pose(convolution_problem(node)) : pose(matrix_problem(node));
  if (prefix.bias != nullptr) call.bias = group.operand_of(prefix.bias);
  if (prefix.residual != nullptr) call.residual = group.operand_of(prefix.residual);
  if (prefix.done == result) return {call};
  return Commands{call} + finish_from(group, workshop, prefix.done, holder);
}

Commands attention_commands(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<FusedAttention>();
  AttentionProblemOf<Size> problem = {node.output()->dtype(),
                                      op.shape[0],
                                      op.shape[2],
                                      op.key_heads,
                                      op.shape[1],
                                      op.keys,
                                      op.shape[3]};
  problem.scale = op.scale;
  problem.causal = op.look_ahead == 0;
  LibraryCall call = {.result = group.operand_of(node.output())};
  for (std::size_t operand = 0; operand < 3; ++operand) {
    std::copy_n(&op.strides[4 * operand], 3, problem.strides[operand].begin());
    call.operands.push_back({group.operand_of(node.input(operand)), op.starts[operand] * 2});
  }
  call.problem = problem;
  if (group.stored[0] == node.output()) return {call};
  return Commands{call} + finish_from(group, workshop, node.output(), node.output());
}

}  // namespace

Size depth_of(const Node& node) {
  return node.op.as<ImageConvolution>() ? product(std::span(node.input(1)->shape()).subspan(1))
                                        : node.input(0)->shape().back();
}

Offers library_product_offers(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  const DType dtype = node.input(0)->dtype();
  const auto* window = node.op.as<ImageConvolution>();
  if (!is_float(dtype) || bit_width(dtype) < 16) return {};
  if (window && (window->kernel.size() > 3 || dtype == DType::Float64)) return {};
  const double rate = workshop.target.multiprocessors * (is_half(dtype)                ? 2.4e6
                                                         : workshop.target.allows_tf32 ? 1e6
                                                                                       : 1.7e5);
  const double storing = bit_width(dtype) / 2e7;  // One result.
  const Size results = product(node.output()->shape());
  const Size depth = max(depth_of(node), std::llround(storing * rate));
  const Shape conditions = {results - 1, depth_of(node) - 1, product(node.input(0)->shape()) - 1};
  Offers offers;
  const auto add = [&](const Prefix& prefix, int rank, std::string_view note) {
    Cost cost = {{{5}, {(1 + 0.02 * rank) / rate, {results, depth}}}};
    if (prefix.done != group.stored[0])
      cost.terms.insert(cost.terms.end(), {{2}, {2 * storing, {results}}});
    offers.push_back(
        {{.name = fmt::format("{} {}{}", window ? "cuDNN" : "cuBLASLt", rank, note),
          .cost = cost,
          .conditions = conditions,
          .serves_only_prepared =
              rank > 0 || (window && !is_precompiled_in_cudnn(prefix.epilogue, dtype))},
         [=, &group, &workshop] { return product_commands(group, workshop, prefix, rank); },
         /*is_library=*/true});
  };
  const Prefix prefix = find_prefix(group);
  for (const int rank : {0, 1, 2, 3}) add(prefix, rank, "");
  if (prefix.done != node.output()) add({node.output()}, 0, " with no epilogue");
  return offers;
}

Offers library_attention_offers(const Group& group, const Workshop& workshop) {
  constexpr std::int64_t kWorthCompiling = 512;
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<FusedAttention>();
  const bool is_causal = op.look_ahead == 0 && op.offset == 0;
  const Size work = product(op.shape) * op.keys;
  // cuDNN compiles a kernel for each shape, which only a large, fixed one repays.
  if (node.inputs.size() > 3 || op.softcap > 0 || op.look_back >= 0 ||
      (op.look_ahead >= 0 && !is_causal) || !work.is_constant() || work == 0) {
    return {};
  }
  const Cost cost = {{{6}, {1 / (workshop.target.multiprocessors * 8e5), {work}}}};
  return {{{"cuDNN", cost, {op.keys - kWorthCompiling}},
           [&group, &workshop] { return attention_commands(group, workshop); },
           /*is_library=*/true}};
}

}  // namespace offramp::cuda
