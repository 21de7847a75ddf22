#include "backends/cuda/libraries/library_ways.h"

#include <algorithm>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/libraries/libraries.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"
#include "ops/activation.h"
#include "ops/movement.h"

namespace offramp::cuda {
namespace {

using Found = std::shared_ptr<const Algorithm>;
using Find = std::function<Found(const Bindings&)>;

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

MatrixProblem matrix_problem(const Node& node, const Bindings& sizes) {
  const Dims left = evaluate(node.input(0)->shape(), sizes);
  const Dims result = evaluate(node.output()->shape(), sizes);
  MatrixProblem problem = {node.output()->dtype(), 1, element_count(result) / result.back(),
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

ConvolutionProblem convolution_problem(const Node& node, const Bindings& sizes) {
  const auto& op = *node.op.as<ImageConvolution>();
  ConvolutionProblem problem = {node.output()->dtype(),
                                evaluate(node.input(0)->shape(), sizes),
                                evaluate(node.input(1)->shape(), sizes),
                                evaluate(op.shape, sizes),
                                op.strides,
                                op.dilations,
                                evaluate(op.pads_before, sizes),
                                evaluate(op.pads_after, sizes)};
  problem.filters[0] = problem.result.back();
  return problem;
}

void run_algorithm(const Find& find, Algorithm::Addresses addresses, Call& call) {
  const Found algorithm = find(call.sizes());
  require(algorithm != nullptr, "a library no longer has the algorithm that it had");
  call.kept() = algorithm;  // A captured graph needs it alive.
  addresses.workspace = call.workspace(algorithm->workspace_bytes());
  algorithm->run(addresses, call.stream());
}

Method product_method(const Group& group, const Workshop& workshop, const Prefix& prefix,
                      int rank) {
  const Node& node = *group.anchor;
  const Find find = [&node, &workshop, epilogue = prefix.epilogue, rank](const Bindings& sizes) {
    const auto with_epilogue = [&](auto problem) {
      problem.epilogue = epilogue;
      problem.allows_tf32 = workshop.target.allows_tf32;
      return libraries().find(problem, rank);
    };
    return node.op.as<ImageConvolution>() ? with_epilogue(convolution_problem(node, sizes))
                                          : with_epilogue(matrix_problem(node, sizes));
  };
  const Value* result = group.stored[0];
  const Value* holder = result->dtype() == node.output()->dtype() ? result : node.output();
  const Method rest =
      prefix.done == result ? Method() : finish_from(group, workshop, prefix.done, holder);
  const auto run = [=, &node](Call& call) {
    const auto address = [&](const Value* value) { return value ? call.address(value) : nullptr; };
    run_algorithm(find,
                  {{address(node.input(0)), address(node.input(1))},
                   address(prefix.bias),
                   address(prefix.residual),
                   address(holder)},
                  call);
    if (rest.run) rest.run(call);
  };
  return {rest.kernels, run, [find](const Bindings& sizes) { return find(sizes) != nullptr; }};
}

AttentionProblem attention_problem(const Node& node, const Bindings& sizes) {
  const auto& op = *node.op.as<FusedAttention>();
  const Dims shape = evaluate(op.shape, sizes);
  AttentionProblem problem = {
      node.output()->dtype(),  shape[0], shape[2], op.key_heads.evaluate(sizes), shape[1],
      op.keys.evaluate(sizes), shape[3]};
  for (std::size_t index = 0; index < 9; ++index) {
    problem.strides[index / 3][index % 3] = op.strides[index / 3 * 4 + index % 3].evaluate(sizes);
  }
  problem.scale = op.scale;
  problem.causal = op.look_ahead == 0;
  return problem;
}

}  // namespace

Size multiplications(const Node& node) {
  const Shape& right = node.input(1)->shape();
  const Size depth = node.op.as<ImageConvolution>() ? product(std::span(right).subspan(1))
                                                    : node.input(0)->shape().back();
  return product(node.output()->shape()) * depth;
}

std::vector<Way> library_product_ways(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  const DType dtype = node.input(0)->dtype();
  const auto* window = node.op.as<ImageConvolution>();
  if (!is_float(dtype) || bit_width(dtype) < 16 || (window && window->kernel.size() > 3)) return {};
  const double rate = workshop.target.multiprocessors * (is_half(dtype)                ? 2.4e6
                                                         : workshop.target.allows_tf32 ? 1e6
                                                                                       : 1.7e5);
  std::vector<Way> ways;
  const auto add = [&](const Prefix& prefix, int rank, std::string_view note) {
    const auto estimate = [=, &node, &group](const Bindings& sizes) -> std::optional<double> {
      const auto at = [&](const Size& size) { return static_cast<double>(size.evaluate(sizes)); };
      const double pass = at(product(node.output()->shape())) * bit_width(dtype) / 2e7;
      if (at(multiplications(node)) == 0 || at(product(node.input(0)->shape())) == 0) return {};
      const double own = 5 + std::max(at(multiplications(node)) / rate, pass) * (1 + 0.02 * rank);
      return prefix.done == group.stored[0] ? own : own + 2 + 2 * pass;
    };
    ways.push_back(
        {fmt::format("{} {}{}", window ? "cuDNN" : "cuBLASLt", rank, note),
         [=, &group, &workshop] { return product_method(group, workshop, prefix, rank); }, estimate,
         /*is_library=*/true});
  };
  const Prefix prefix = find_prefix(group);
  for (const int rank : {0, 1, 2, 3}) add(prefix, rank, "");
  if (prefix.done != node.output()) add({node.output()}, 0, " with no epilogue");
  return ways;
}

std::vector<Way> library_attention_ways(const Group& group, const Workshop& workshop) {
  constexpr std::int64_t kWorthCompiling = 512;
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<FusedAttention>();
  const bool is_causal = op.look_ahead == 0 && op.offset == 0;
  if (node.inputs.size() > 3 || op.softcap > 0 || op.look_back >= 0 ||
      (op.look_ahead >= 0 && !is_causal)) {
    return {};
  }
  const Find find = [&node](const Bindings& sizes) {
    return libraries().find(attention_problem(node, sizes), 0);
  };
  const auto run = [find, &node, &op](Call& call) {
    Algorithm::Addresses addresses = {.result = call.address(node.output())};
    for (std::size_t index = 0; index < 3; ++index) {
      addresses.operands[index] = static_cast<std::uint16_t*>(call.address(node.input(index))) +
                                  op.starts[index].evaluate(call.sizes());
    }
    run_algorithm(find, addresses, call);
  };
  // cuDNN compiles a kernel for each shape, which only a large, fixed one repays.
  const auto estimate = [&op, &workshop](const Bindings& sizes) -> std::optional<double> {
    const Size work = product(op.shape) * op.keys;
    if (!work.is_constant() || op.keys.evaluate(sizes) < kWorthCompiling) return std::nullopt;
    return 6 + static_cast<double>(work.constant()) / (workshop.target.multiprocessors * 8e5);
  };
  const auto prepare = [find](const Bindings& sizes) { return find(sizes) != nullptr; };
  const auto make = [=, &group, &workshop, &node] {
    if (group.stored[0] == node.output()) return Method{{}, run, prepare};
    const Method rest = finish_from(group, workshop, node.output(), node.output());
    const auto run_both = [=](Call& call) {
      run(call);
      rest.run(call);
    };
    return Method{rest.kernels, run_both, prepare};
  };
  return {{"cuDNN", make, estimate, /*is_library=*/true}};
}

}  // namespace offramp::cuda
