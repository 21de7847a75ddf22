#include "backends/cuda/lower/routing.h"

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/kernels/routes_layout.h"
#include "backends/cuda/lower/lowering.h"
#include "ops/activation.h"
#include "ops/experts.h"
#include "ops/movement.h"
#include "ops/sorting.h"

namespace offramp::cuda {
namespace {

// A row must fit a warp's registers, and the counts of a sort a block's shared memory.
constexpr std::int64_t kLongestRow = 1024;
constexpr std::int64_t kMostKept = 32;
constexpr std::int64_t kMostSortedExperts = 2048;

bool is_narrow_float(DType dtype) { return is_half(dtype) || dtype == DType::Float32; }

bool is_within(const Size& size, std::int64_t most) {
  return size.is_constant() && size.constant() > 0 && size.constant() <= most;
}

std::optional<Values> expand_top_k(Builder& b, const ops::TopK& op, const Value* x,
                                   const Copies& copy_of) {
  if (!op.largest || op.axis != x->rank() - 1 || !is_narrow_float(x->dtype()) ||
      !is_within(x->shape().back(), kLongestRow) || !is_within(op.k, kMostKept)) {
    return std::nullopt;
  }
  const auto* softmax = produced_by<ops::Softmax>(x);
  const TopOfRow top = {op.k.constant(), softmax != nullptr && softmax->axis == op.axis,
                        x->dtype()};
  Values results =
      b.apply(private_op(top), {copy_of(top.takes_softmax ? x->producer->input(0) : x)});
  results.pop_back();
  return results;
}

/// `x / divisor`, if that is the third result of a `TopOfRow`.
std::optional<Values> find_shares(const Value* x, const Value* divisor) {
  const auto* sum = produced_by<ops::Reduce>(divisor);
  if (!produced_by<TopOfRow>(x) || x != x->producer->output(0) || sum == nullptr ||
      sum->kind != ops::ReduceKind::Sum || sum->axes != Axes{x->rank() - 1} ||
      divisor->producer->input(0) != x) {
    return std::nullopt;
  }
  return Values{x->producer->output(2)};
}

/// `count` if there are more than `few`, and otherwise 0.
Size if_more_than(std::int64_t few, const Size& pairs, const Size& count, const Symbols& symbols) {
  return symbols.simplify(min(floor_div(pairs, few + 1), 1)) * count;
}

/// A layer's products share one sort.
const Values& sorted_pairs(Lowering& to, const Value* choice, std::int64_t experts) {
  Values& results = to.sorted_pairs[{home_of(choice), experts}];
  if (!results.empty()) return results;
  const std::int64_t few = most_unsorted_pairs(experts);
  const Size pairs = experts <= kMostSortedExperts ? product(choice->shape()) : 0;
  const Symbols& symbols = to.builder().symbols();
  const SortedPairs sort = {
      experts, if_more_than(few, pairs, pairs, symbols),
      if_more_than(few, pairs, most_tiles(pairs, experts, kLowestTile) + 1, symbols)};
  return results = to.builder().apply(private_op(sort), {choice});
}

bool suits_the_copy_engine(const RoutedProduct& op, const Value* weights, const Target& target) {
  const std::int64_t columns = op.shape.back().constant();
  const std::int64_t depth = weights->shape()[1].constant();
  return target.arch().has_wgmma && is_half(weights->dtype()) && op.experts <= kMostSortedExperts &&
         !produced_by<Unpack>(home_of(weights)) && depth % kChunk == 0 &&
         columns % (op.lies_by_depth ? kChunk : kColumnGroup) == 0;
}

/// The rows of the input for the first `count` sorted pairs.
const Value* sorted_rows(Lowering& to, const Value* input, const Size& chosen, const Value* order,
                         const Size& count) {
  Builder& b = to.builder();
  const Value* rows =
      to.add(make_op(ops::Slice{{0}, {count}, {1}}), {order}, {order->dtype(), {count}});
  const Value* each = b.broadcast(input, {input->shape()[0], chosen, input->shape()[2]});
  return b.call(ops::Gather(), {to.reshape(each, {rows_of(each), each->shape()[2]}), rows});
}

}  // namespace

Types SortedPairs::infer(Operands& /*in*/) const {
  constexpr std::int64_t kFields = sizeof(Route) / sizeof(int);
  return {{DType::Int32, {pairs}}, {DType::Int32, {kRouteTables, table_length, kFields}}};
}

Size most_tiles(const Size& pairs, std::int64_t experts, std::int64_t rows) {
  return min(pairs, floor_div(pairs, rows) + experts);
}

bool has_routed_kernel(const Node& node) {
  if (!node.op.as<ops::RoutedLinear>()) return false;
  const Shape& weights = node.input(1)->shape();
  return is_static(weights) && product(weights) != 0 && node.input(2)->shape()[1] != 0;
}

std::optional<Values> expand_top_of_row(Builder& b, const Node& original, const Copies& copy_of) {
  if (const auto* op = original.op.as<ops::TopK>()) {
    return expand_top_k(b, *op, original.input(0), copy_of);
  }
  const auto* op = original.op.as<ops::Binary>();
  if (op == nullptr || op->kind != ops::BinaryKind::Div) return std::nullopt;
  return find_shares(copy_of(original.input(0)), copy_of(original.input(1)));
}

Laid lower_routed_linear(Lowering& to, const Node& node) {
  const Dims extents = evaluate(node.input(1)->shape());
  const Laid given = to.laid(node.input(1));
  // To turn the caller's weights would read all the experts at each call.
  const bool lies_by_depth = given.order == Axes{0, 2, 1} &&
                             home_of(given.value)->producer == nullptr &&
                             !home_of(given.value)->constant;
  const RoutedProduct op = {{node.output()->shape()}, extents[0], lies_by_depth};
  const Value* input = to.plain(node.input(0));
  const Value* weights =
      lies_by_depth ? given.value
                    : to.reshape(to.plain(node.input(1)), {extents[0] * extents[1], extents[2]});
  const Value* choice = to.plain(node.input(2));
  const Values& sorted = sorted_pairs(to, choice, op.experts);
  Values operands = {input, weights, choice, sorted[0], sorted[1]};

  const Size pairs = product(choice->shape());
  const Size copied = if_more_than(op.most_uncopied_pairs(), pairs, pairs, to.builder().symbols());
  if (copied != 0 && suits_the_copy_engine(op, weights, to.target())) {
    operands.push_back(sorted_rows(to, input, op.shape[1], sorted[0], copied));
  }
  return {to.add(op, operands), {0, 1, 2}};
}

}  // namespace offramp::cuda
