#include "import/torch/operators/operands.h"

#include "fold/sizes.h"
#include "ops/indexing.h"

namespace offramp::torch {

const Value* of_rank(const Value* x, std::int64_t rank, std::string_view what) {
  require(x->rank() == rank, "{} must have rank {}, but is {}", what, rank, x->type);
  return x;
}

const Value* of_rank_at_least(const Value* x, std::int64_t rank, std::string_view what) {
  require(x->rank() >= rank, "{} must have rank {} or more, but is {}", what, rank, x->type);
  return x;
}

const Value* typed(Builder& b, Call& call, const std::string& name) {
  return b.cast(call.tensor(name), call.result_dtype());
}

const Value* optional_typed(Builder& b, Call& call, const std::string& name) {
  return call.has(name) ? typed(b, call, name) : nullptr;
}

Values all_typed(Builder& b, Call& call, const std::string& name) {
  Values values = call.tensors(name);
  require(!values.empty(), "it needs at least one tensor");
  for (const Value*& x : values) x = b.cast(x, call.result_dtype());
  return values;
}

const Value* flattened(Builder& b, const Value* x) { return b.reshape(x, {product(x->shape())}); }

const Value* at_least_1d(Builder& b, const Value* x) {
  return x->rank() == 0 ? b.reshape(x, {1}) : x;
}

Shape common_shape(Builder& b, std::vector<Shape> shapes) {
  const Bodies none;
  Operands operands({}, none, b.symbols());
  Shape common;
  for (Shape& shape : shapes) {
    const std::size_t rank = std::max(common.size(), shape.size());
    common.insert(common.begin(), rank - common.size(), 1);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    common = operands.broadcast(common, shape);
  }
  return common;
}

Shape extents_between(const Value* x, std::int64_t first, std::int64_t last) {
  require(0 <= first && first <= last && last <= x->rank(), "{} has too few axes", x->type);
  return {x->shape().begin() + first, x->shape().begin() + last};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Dims per_axis(Call& call, const std::string& name, std::int64_t count, const Dims& fallback) {
  Dims values = call.integers(name, {});
  if (values.empty()) values = fallback;
  if (values.size() == 1) values = Dims(count, values[0]);
  require(std::ssize(values) == count, "{} must hold {}, but is {}", name, counted(count, "number"),
          values);
  for (const std::int64_t value : values) {
    require(value >= 0 && value <= kMaxExtent, "{} cannot be {}", name, values);
  }
  return values;
}

Batched::Batched(Builder& b, const Value* x, std::int64_t count)
    : b_(b),
      had_batch_(x->rank() == count + 2),
      input_(b.with_rank(of_rank_at_least(x, count + 1, "the input"), count + 2)) {}

Values without_gradient_results(const Call& call, Values results) {
  results.resize(call.result_count());
  return results;
}

Size as_count(Builder& b, const Value* x, std::string_view hint) {
  const std::optional<Shape> known = known_sizes(x);
  return (known ? *known : b.read_sizes(x, hint)).at(0);
}

const Value* segment_numbers(Builder& b, const Value* starts, const Size& count) {
  // An empty segment may begin just past the last position.
  const Value* marks = b.call(
      ops::ScatterElements{0, ops::ScatterKind::Add},
      {b.full({count + 1}, 0, DType::Int64), starts, b.full(starts->shape(), 1, DType::Int64)});
  return b.sub(b.call(ops::Cumulative(), {b.slice(marks, 0, 0, count)}), 1);
}

std::pair<const Value*, const Value*> runs_of(Builder& b, const Value* lengths, const Size& total) {
  const Value* starts = b.call(ops::Cumulative{.exclusive = true}, {lengths});
  const Value* run = segment_numbers(b, starts, total);
  return {run, b.sub(b.iota(total), b.call(ops::Gather(), {starts, run}))};
}

}  // namespace offramp::torch
