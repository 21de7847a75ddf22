#include "ops/linear.h"

#include "ops/builder.h"
#include "ops/factorization.h"

namespace offramp::ops {

Values Linear::decompose(Builder& b, const Values& in) const {
  return {b.matmul(in[0], b.swap_axes(in[1], 0, 1))};
}

Types ByteMatMul::infer(Operands& in) const {
  require(in.size() == 2 || in.size() == 4, "it takes 2 or 4 operands, not {}", in.size());
  Types wide;
  for (const std::size_t side : {0, 1}) {
    require(is_integer(in[side].dtype), "operand {} must hold integers, but is {}", side, in[side]);
    wide.push_back({DType::Int32, in[side].shape});
    if (in.size() == 2) continue;
    in.expect_rank(side + 2, in[side].rank());
    in.expect_type(side, {in[side + 2].dtype, in.broadcast(in[side].shape, in[side + 2].shape)});
  }
  const Bodies none;
  Operands centred(wide, none, in.symbols());
  return MatMul().infer(centred);
}

Values ByteMatMul::decompose(Builder& b, const Values& in) const {
  Values centred;
  for (const std::size_t side : {0, 1}) {
    const Value* wide = b.cast(in[side], DType::Int32);
    centred.push_back(in.size() == 4 ? b.sub(wide, b.cast(in[side + 2], DType::Int32)) : wide);
  }
  // No sum of this many products passes 2^24, up to which float32 holds every integer.
  constexpr std::int64_t kExactDepth = 256;
  constexpr std::int64_t kMaxParts = 256;
  const std::int64_t last = in[0]->rank() - 1;
  const Size& depth = in[0]->shape()[last];
  if (!depth.is_constant() || depth == 0 || depth.constant() > kExactDepth * kMaxParts) {
    return b.apply(MatMul(), centred);
  }
  const Value* left = b.cast(centred[0], DType::Float32);
  const Value* right = b.cast(centred[1], DType::Float32);
  const Value* sum = nullptr;
  for (std::int64_t start = 0; start < depth.constant(); start += kExactDepth) {
    const Size length = min(depth - start, kExactDepth);
    const Values parts = {b.slice(left, last, start, length),
                          b.slice(right, last - 1, start, length)};
    const Value* term = b.cast(b.call(MatMul(), parts), DType::Int32);
    sum = sum != nullptr ? b.add(sum, term) : term;
  }
  return {sum};
}

Values Determinant::decompose(Builder& b, const Values& in) const {
  const LuFactors factors = lu(b, b.widen(in[0]));
  const Value* magnitude = product_of_row(b, diagonal(b, factors.packed));
  return {b.cast(b.mul(magnitude, factors.parity(b)), in[0]->dtype())};
}

}  // namespace offramp::ops
