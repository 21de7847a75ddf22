// Lowers matrix products and windows.

#include <algorithm>

#include "backends/cuda/codegen/index.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/lowering.h"
#include "ops/linear.h"
#include "ops/movement.h"

namespace offramp::cuda {
namespace {

Size round_up(const Size& size, std::int64_t unit) { return ceil_div(size, unit) * unit; }

Shape with_last(Shape shape, const Size& last) {
  shape.back() = last;
  return shape;
}

const Value* with_zeros_up_to(Lowering& to, const Value* x, std::int64_t axis, const Size& extent) {
  if (x->shape()[axis] == extent) return x;
  Shape after(x->rank(), 0);
  after[axis] = extent - x->shape()[axis];
  return ops::pad(to.builder(), x, Shape(x->rank(), 0), after);
}

bool needs_padding(const Value* weights) {
  const Size& columns = weights->shape()[0];
  return bit_width(weights->dtype()) <= 16 && columns.is_constant() &&
         columns.constant() % kColumnGroup != 0;
}

const Value* in_column_groups(Lowering& to, const Value* weights) {
  if (!needs_padding(weights)) return weights;
  const Value*& padded = to.padded[weights];
  if (padded != nullptr) return padded;
  const Size columns = round_up(weights->shape()[0], kColumnGroup);
  if (!produced_by<Unpack>(weights)) return padded = with_zeros_up_to(to, weights, 0, columns);
  Unpack op = *produced_by<Unpack>(weights);
  op.shape[0] = columns;
  return padded = to.add(private_op(op), weights->producer->inputs, {weights->dtype(), op.shape});
}

/// With so few rows, reading the weights is all the work, and a reduction fuses with more.
bool is_thin(const Value* x, const Value* weights, const Target& target) {
  constexpr std::int64_t kFewRows = 64;
  constexpr std::int64_t kLittleWork = 1 << 21;
  const Size rows = rows_of(x);
  const Size work = rows * product(weights->shape());
  if (!is_float(x->dtype()) || !work.is_constant() || work == 0) return false;
  if (const auto* op = produced_by<Unpack>(weights); op && op->is_tiled) return false;
  const bool pads_in_each_call = !weights->constant && needs_padding(weights);
  if (rows == 1 && (pads_in_each_call || !is_streamable(x, weights, target))) return true;
  return rows.constant() <= kFewRows && work.constant() <= kLittleWork;
}

/// x [..., depth] times the transpose of weights [columns, depth]. `dtype` is the result's.
const Value* multiply(Lowering& to, const Value* x, const Value* weights, DType dtype) {
  const Size& columns = weights->shape()[0];
  const Size& depth = weights->shape()[1];
  const Shape shape = with_last(x->shape(), columns);
  if (dtype != x->dtype() || !is_thin(x, weights, to.target())) {
    return to.add(private_op(Product{{shape}}), {x, in_column_groups(to, weights)}, {dtype, shape});
  }
  const Size rows = rows_of(x);
  const Value* terms =
      to.add(make_op(ops::Binary{ops::BinaryKind::Mul}),
             {to.reshape(x, {rows, 1, depth}), to.reshape(weights, {1, columns, depth})},
             {x->dtype(), {rows, columns, depth}});
  if (depth != 1) terms = to.builder().reduce(ops::ReduceKind::Sum, terms, {2});
  return to.reshape(terms, shape);
}

/// [batch or 1, rows, columns], stretched where only some of the leading axes are.
const Value* as_batch(Lowering& to, const Value* x, const Shape& result) {
  const Shape matrix(x->shape().end() - 2, x->shape().end());
  Shape shape(result.begin(), result.end() - 2);
  const Size batch = product(shape);
  if (product(std::span(x->shape()).first(shape.size())) == 1) {
    return to.reshape(x, {1, matrix[0], matrix[1]});
  }
  shape.insert(shape.end(), matrix.begin(), matrix.end());
  if (shape != x->shape()) x = to.add(make_op(ops::Broadcast{shape}), {x}, {x->dtype(), shape});
  return to.reshape(x, {batch, matrix[0], matrix[1]});
}

const Value* convolve(Lowering& to, const Value* x, const Value* weights, const Window& window,
                      const Type& result) {
  const Shape none(window.kernel.size(), 0);
  const bool is_product = product(window.kernel) == 1 && window.pads_before == none &&
                          window.pads_after == none &&
                          window.strides == Dims(window.strides.size(), 1);
  if (is_product) {
    const Shape matrix = {result.shape.back(), x->shape().back()};
    return multiply(to, x, to.reshape(weights, matrix), result.dtype);
  }
  return to.add(private_op(ImageConvolution{{result.shape}, window}),
                {x, in_column_groups(to, weights)}, result);
}

/// Gives an image of few channels enough for the matrix units, by gathering its windows: whole if
/// that copies little, and else only along the last axis.
const Value* convolve_patches(Lowering& to, const Value* x, const Value* weights,
                              const Window& window, const Shape& shape) {
  constexpr std::int64_t kSmallWindow = 64;
  const std::size_t count = window.kernel.size();
  const bool is_whole =
      product(window.kernel).constant() * x->shape().back().constant() <= kSmallWindow ||
      to_shape(window.strides) == window.kernel;
  Window first = {Shape(count, 1), Dims(count, 1), Dims(count, 1), Shape(count), Shape(count)};
  Window second = window;
  Shape patches = x->shape();
  for (std::size_t axis = is_whole ? 0 : count - 1; axis < count; ++axis) {
    std::swap(first.kernel[axis], second.kernel[axis]);
    std::swap(first.strides[axis], second.strides[axis]);
    std::swap(first.dilations[axis], second.dilations[axis]);
    std::swap(first.pads_before[axis], second.pads_before[axis]);
    std::swap(first.pads_after[axis], second.pads_after[axis]);
    patches[axis + 1] = shape[axis + 1];
  }
  Shape filters = {shape.back()};
  filters.insert(filters.end(), second.kernel.begin(), second.kernel.end());
  filters.push_back(product(first.kernel) * x->shape().back());
  patches.back() = round_up(filters.back(), kChunk);
  weights = with_zeros_up_to(to, to.reshape(weights, filters), x->rank() - 1, patches.back());
  return convolve(to, to.add(Patches{{patches}, first}, {x}), weights, second, {x->dtype(), shape});
}

}  // namespace

std::set<const Value*> find_padded_tables(const Graph& old, const Target& target) {
  std::set<const Value*> tables;
  for (const Node& node : old.nodes()) {
    if (!node.op.as<ops::MatMul>()) continue;
    const Value* right = home_of(node.input(1));
    if (!produced_by<ops::Transpose>(right) || right->rank() != 2) continue;
    const Value* table = right->producer->input(0);
    if (table->constant && needs_padding(table) && !is_thin(node.input(0), table, target)) {
      tables.insert(table);
    }
  }
  return tables;
}

// It reads the padded table too, so that the GPU need not keep the other.
std::optional<Laid> lower_gather(Lowering& to, const Node& node, const ops::Gather& op) {
  const Value* table = node.input(0);
  if (op.axis != 0 || !to.padded_tables.contains(table)) return std::nullopt;
  Builder& b = to.builder();
  const Value* rows = to.plain(node.input(1));
  if (op.wraps) {
    const Value* count = b.sizes({table->shape()[0]}, {}, rows->dtype());
    rows = b.select(b.less(rows, 0), b.add(rows, count), rows);
  }
  const Value* result =
      to.add(node.op, {in_column_groups(to, to.plain(table)), rows}, node.output()->type);
  return Laid{result, axes_between(0, result->rank())};
}

Laid lower_matmul(Lowering& to, const Node& node) {
  const Shape& shape = node.output()->shape();
  const DType dtype = node.output()->dtype();
  const Value* left = to.plain(node.input(0));
  const Value* right = node.input(1);
  const Axes plain = axes_between(0, right->rank());
  Axes swapped = plain;
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  const bool transposed = to.laid(right).order == swapped;

  if (product(std::span(right->shape()).first(plain.size() - 2)) == 1 &&
      (right->constant || transposed || dtype != left->dtype())) {
    const Shape weights = {shape.back(), left->shape().back()};
    return {multiply(to, left, to.reshape(to.in_order(right, swapped), weights), dtype), plain};
  }
  const Value* second = to.in_order(right, transposed ? swapped : plain);
  const Shape batched = {product(std::span(shape).first(plain.size() - 2)), shape.end()[-2],
                         shape.back()};
  const Value* result = to.add(BatchedProduct{{batched}, transposed},
                               {as_batch(to, left, shape), as_batch(to, second, shape)});
  return {to.reshape(result, shape), plain};
}

Laid lower_convolution(Lowering& to, const Node& node, const ops::Convolution& op) {
  constexpr std::int64_t kFewChannels = 16;
  const Shape& filters = node.input(1)->shape();
  const std::int64_t rank = std::ssize(filters);
  const Axes order = channels_last(rank);
  const Shape shape = permuted(node.output()->shape(), order);
  const Window window = {{filters.begin() + 2, filters.end()},
                         op.strides,
                         op.dilations,
                         op.pads_before,
                         op.pads_after};
  const Value* x = to.in_order(node.input(0), order);
  const Value* result = nullptr;
  if (filters[0] == op.groups && filters[1] == 1) {
    Axes taps_first = axes_between(1, rank);
    taps_first.push_back(0);
    const Value* weights = to.in_order(node.input(1), taps_first);
    result =
        to.add(Depthwise{{shape}, window},
               {x, to.reshape(weights, {weights->shape().begin() + 1, weights->shape().end()})});
  } else if (const Value* weights = to.in_order(node.input(1), order); op.groups > 1) {
    result = to.add(ImageConvolution{{shape}, window, op.groups}, {x, weights});
  } else if (is_half(x->dtype()) && is_static(filters) && filters[1].constant() < kFewChannels &&
             filters[1].constant() % kChunk != 0 && x->shape().back().is_constant() &&
             product(window.kernel) != 1) {
    result = convolve_patches(to, x, weights, window, shape);
  } else {
    result = convolve(to, x, weights, window, {node.output()->dtype(), shape});
  }
  if (node.inputs.size() == 3) {
    const Value* bias = to.reshape(to.plain(node.input(2)), with_last(Shape(rank, 1), filters[0]));
    result = to.add(make_op(ops::Binary{ops::BinaryKind::Add}), {result, bias}, result->type);
  }
  return {result, order};
}

Laid lower_pool(Lowering& to, const Node& node, const ops::Pool& op) {
  const Axes order = channels_last(node.output()->rank());
  const Window window = {to_shape(op.kernel), op.strides, op.dilations, op.pads_before,
                         op.pads_after};
  const ImagePool pool = {
      {permuted(node.output()->shape(), order)}, window, op.kind, op.count_padding};
  return {to.add(pool, {to.in_order(node.input(0), order)}), order};
}

}  // namespace offramp::cuda
