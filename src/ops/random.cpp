#include "ops/random.h"

#include "ops/sorting.h"

namespace offramp::ops {

Types Random::infer(Operands& in) const {
  in.expect_count(1);
  in.expect_type(0, {DType::Int64, {}});
  require(distribution == Distribution::Bits ? dtype == DType::Int64
                                             : dtype == DType::Float32 || dtype == DType::Float64,
          "the distribution {} cannot give {}", distribution, dtype);
  for (const Size& extent : shape) in.at_most(0, extent, "an extent");
  return {{dtype, shape}};
}

Types DrawToken::infer(Operands& in) const {
  in.expect_count(5);
  in.expect_float(0);
  in.expect_rank(0, 2);
  const Size& rows = in[0].shape[0];
  in.at_most(1, in[0].shape[1], "the size of the vocabulary");
  in.expect_type(1, {DType::Float32, {rows}});
  in.expect_type(2, {DType::Int32, {rows}});
  in.expect_type(3, {DType::Float32, {rows}});
  in.expect_type(4, {DType::Int64, {rows, 2}});
  return {{DType::Int32, {rows}}, {DType::Float32, {rows}}};
}

const Value* Dice::draw(Distribution distribution, const Shape& shape, DType dtype) const {
  const DType drawn = is_float(dtype) && bit_width(dtype) < 32 ? DType::Float32 : dtype;
  return b_.call(Random{distribution, shape, drawn}, {b_.call(key_, {})});
}

const Value* Dice::uniform(const Shape& shape, double low, double high, DType dtype) const {
  require(low <= high, "its range is from {} to {}", low, high);
  const Value* share = draw(Distribution::Uniform, shape, dtype);
  if (low == 0 && high == 1 && share->dtype() == dtype) return share;
  const Value* x = b_.cast(b_.add(b_.mul(share, high - low), low), dtype);
  return b_.select(b_.less(x, high), x, low);
}

const Value* Dice::coins(const Shape& shape, const Value* probability) const {
  const Value* share = draw(Distribution::Uniform, shape, probability->dtype());
  return b_.less(share, b_.widen(probability));
}

const Value* Dice::columns(const Value* weights, const Size& count) const {
  const Shape& shape = weights->shape();
  const Value* sums = b_.call(Cumulative{ReduceKind::Sum, 1}, {b_.cast(weights, DType::Float64)});
  const Value* shares = draw(Distribution::Uniform, {shape[0], count}, DType::Float64);
  const Value* marks = b_.mul(shares, b_.slice(sums, 1, shape[1] - 1, 1));
  return b_.min(search_sorted(b_, sums, marks, true), b_.size(shape[1] - 1));
}

}  // namespace offramp::ops
