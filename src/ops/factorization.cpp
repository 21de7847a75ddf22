#include "ops/factorization.h"

#include "ops/builder.h"

namespace offramp::ops {

using enum FactorizationKind;

Types Factorize::infer(Operands& in) const {
  in.expect_count(1);
  const Type& type = in[0];
  require(type.rank() >= 2 && is_float(type.dtype) && bit_width(type.dtype) >= 32,
          "{} is not a matrix of float32 or float64", type);
  const std::int64_t notes = kind == Lu ? 2 : kind == Reflect || kind == Rotate ? 1 : 0;
  in.at_most(0, columns, "the columns of a matrix");
  in.at_most(columns + notes, type.shape.back(), "the columns of a matrix");
  if (kind == Solve || kind == Substitute) {
    in.equal(columns, type.shape.end()[-2], "the extents of a square matrix");
  }
  return {type};
}

const Value* factorize(Builder& b, FactorizationKind kind, Values parts) {
  require(parts[0]->rank() >= 2, "{} is not a matrix", parts[0]->type);
  const Size columns = parts[0]->shape().back();
  Shape shape = parts[0]->shape();
  for (const Value*& part : parts) {
    shape.back() = part->shape().back();
    part = b.broadcast(part, shape);
  }
  return b.call(Factorize{kind, columns}, {b.concat(parts, std::ssize(shape) - 1)});
}

const Value* LuFactors::parity(Builder& b) const {
  const Value* stays = b.equal(swaps, b.iota(swaps->shape().back()));
  return product_of_row(b, b.select(stays, b.scalar(1, packed->dtype()), -1));
}

LuFactors lu(Builder& b, const Value* x, bool pivots) {
  require(x->rank() >= 2, "{} is not a matrix", x->type);
  const std::int64_t last = x->rank() - 1;
  const Size rows = x->shape()[last - 1];
  const Size columns = x->shape()[last];
  const Value* numbers = b.unsqueeze(b.cast(b.iota(rows), x->dtype()), {1});
  const Value* y =
      factorize(b, pivots ? Lu : LuInOrder, pivots ? Values{x, numbers, numbers} : Values{x});
  const auto notes = [&](std::int64_t index) {
    if (!pivots) return b.broadcast(b.iota(rows), Shape(x->shape().begin(), x->shape().end() - 1));
    return b.cast(b.squeeze(b.slice(y, last, columns + index, 1), {last}), DType::Int64);
  };
  const Size steps = b.symbols().simplify(min(rows, columns));
  return {b.slice(y, last, 0, columns), b.slice(notes(1), last - 1, 0, steps), notes(0)};
}

const Value* diagonal(Builder& b, const Value* x) {
  Shape shape(x->shape().begin(), x->shape().end() - 1);
  const Size columns = x->shape().back();
  const Size length = b.symbols().simplify(min(shape.back(), columns));
  shape.back() = shape.back() * columns;
  return b.slice(b.reshape(x, shape), x->rank() - 2, 0, length, columns + 1);
}

const Value* product_of_row(Builder& b, const Value* x) {
  return b.squeeze(b.reduce(ReduceKind::Product, x, {x->rank() - 1}), {x->rank() - 1});
}

}  // namespace offramp::ops
