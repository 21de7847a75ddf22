#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

auto triangle(decltype(ops::upper_triangle)* keep) {
  return [keep](Builder& b, Call& call) {
    return keep(b, call.self(), b.size(call.size("diagonal", 0)));
  };
}

/// Square matrices with the vectors of `x` on the diagonal with that offset.
const Value* on_diagonal(Builder& b, const Value* x, const Size& offset) {
  const std::int64_t rank = of_rank_at_least(x, 1, "the input")->rank();
  Shape before(rank, 0);
  Shape after(rank, 0);
  before.back() = max(offset, 0);
  after.back() = max(-offset, 0);
  const Value* by_column = b.unsqueeze(ops::pad(b, x, before, after), {rank - 1});
  const Size& side = by_column->shape().back();
  return b.select(b.equal(ops::diagonal_offsets(b, side, side), b.size(offset)), by_column, 0);
}

const Value* diagonal_of(Builder& b, const Value* matrix, const Size& offset) {
  const Shape& shape = of_rank(matrix, 2, "the input")->shape();
  const Size row = max(-offset, 0);
  const Size column = max(offset, 0);
  const Size length = b.symbols().simplify(max(min(shape[0] - row, shape[1] - column), 0));
  const Size start = b.symbols().simplify(min(length, 1)) * (row * shape[1] + column);
  return b.slice(flattened(b, matrix), 0, start, length, shape[1] + 1);
}

const Value* diag(Builder& b, Call& call) {
  const Value* x = call.self();
  return (x->rank() == 1 ? on_diagonal : diagonal_of)(b, x, call.size("diagonal", 0));
}

const Value* diagflat(Builder& b, Call& call) {
  return on_diagonal(b, flattened(b, call.self()), call.size("offset", 0));
}

const Value* diag_embed(Builder& b, Call& call) {
  const Value* matrices = on_diagonal(b, call.self(), call.size("offset", 0));
  const std::int64_t rank = matrices->rank();
  const std::int64_t rows = call.axis("dim1", rank, -2);
  const std::int64_t columns = call.axis("dim2", rank, -1);
  Axes order;
  for (std::int64_t axis = 0, next = 0; axis < rank; ++axis) {
    if (axis == rows || axis == columns) {
      order.push_back(axis == rows ? rank - 2 : rank - 1);
    } else {
      order.push_back(next++);
    }
  }
  require(rows != columns, "the rows and the columns cannot both lie on axis {}", rows);
  return b.transpose(matrices, order);
}

const Value* trace(Builder& b, Call& call) {
  const Value* terms = diagonal_of(b, typed(b, call, "self"), 0);
  return b.reshape(b.reduce(ops::ReduceKind::Sum, terms, {0}), {});
}

auto triangle_indices(bool upper) {
  return [upper](Builder& b, Call& call) {
    for (const char* name : {"dtype", "pin_memory"}) call.ignore(name);
    const Value* columns = b.size(call.size("col"));
    const Value* diagonal = b.add(b.iota(call.size("row")), b.size(call.size("offset", 0)));
    const Value* split = b.min(b.max(b.add(diagonal, upper ? 0 : 1), 0), columns);
    const Size count = floor_div(product(call.result_shape()), 2);
    const auto [row, turn] = runs_of(b, upper ? b.sub(columns, split) : split, count);
    const Value* column = upper ? b.add(turn, b.call(ops::Gather(), {split, row})) : turn;
    return b.cast(b.concat({b.with_rank(row, 2), b.with_rank(column, 2)}, 0), call.result_dtype());
  };
}

}  // namespace

void add_diagonals(Importers& table) {
  table.add("diag", diag);
  table.add("diag_embed", diag_embed);
  table.add("diagflat", diagflat);
  table.add("trace", trace);
  table.add("tril", triangle(ops::lower_triangle));
  table.add("tril_indices", triangle_indices(false));
  table.add("triu", triangle(ops::upper_triangle));
  table.add("triu_indices", triangle_indices(true));
}

}  // namespace offramp::torch
