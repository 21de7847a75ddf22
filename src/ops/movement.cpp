#include "ops/movement.h"

#include "ops/builder.h"

namespace offramp::ops {
namespace {

const Shape& image_shape(const Value* x, std::int64_t block) {
  require(x->rank() == 4, "the input must have rank 4, but is {}", x->type);
  require(block > 0, "the block size must be positive, but is {}", block);
  return x->shape();
}

Size divided(Builder& b, const Size& extent, const Size& divisor) {
  Size quotient = floor_div(extent, divisor);
  b.symbols().unify(extent, quotient * divisor, "an extent and a whole number of blocks");
  return quotient;
}

}  // namespace

const Value* pad(Builder& b, const Value* x, const Shape& before, const Shape& after, PadMode mode,
                 const Value* value) {
  require(std::ssize(before) == x->rank() && std::ssize(after) == x->rank(),
          "{} cannot be padded by {} and {}", x->type, before, after);
  if (std::ranges::count(before, Size(0)) == x->rank() && after == before) return x;
  if (mode != PadMode::Constant) return b.call(Pad{before, after, mode}, {x});
  value = value != nullptr ? b.reshape(value, {}) : b.scalar(0, x->dtype());
  return b.call(Pad{before, after, mode}, {x, value});
}

const Value* tile(Builder& b, const Value* x, const Shape& repeats) {
  require(std::ssize(repeats) == x->rank(), "{} cannot be repeated {} times", x->type, repeats);
  Shape once;
  Shape repeated;
  Shape result;
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    const Size& extent = x->shape()[axis];
    if (repeats[axis] != 1) {
      once.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (extent != 1 || repeats[axis] == 1) {
      once.push_back(extent);
      repeated.push_back(extent);
    }
    result.push_back(extent * repeats[axis]);
  }
  return b.reshape(b.broadcast(b.reshape(x, once), repeated), result);
}

Values split(Builder& b, const Value* x, std::int64_t axis, const Shape& lengths) {
  Shape starts = {0};
  for (const Size& length : lengths) starts.push_back(starts.back() + length);
  b.symbols().unify(starts.back(), x->shape().at(axis), "the lengths of the parts and the whole");
  Values parts;
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    parts.push_back(b.slice(x, axis, starts[index], lengths[index]));
  }
  return parts;
}

const Value* depth_to_space(Builder& b, const Value* x, std::int64_t block, BlockOrder order) {
  const Shape& in = image_shape(x, block);
  const Size channels = divided(b, in[1], Size(block) * block);
  if (order == BlockOrder::BlockFirst) {
    x = b.reshape(x, {in[0], block, block, channels, in[2], in[3]});
    x = b.transpose(x, {0, 3, 4, 1, 5, 2});
  } else {
    x = b.reshape(x, {in[0], channels, block, block, in[2], in[3]});
    x = b.transpose(x, {0, 1, 4, 2, 5, 3});
  }
  return b.reshape(x, {in[0], channels, in[2] * block, in[3] * block});
}

const Value* space_to_depth(Builder& b, const Value* x, std::int64_t block, BlockOrder order) {
  const Shape& in = image_shape(x, block);
  const Size height = divided(b, in[2], block);
  const Size width = divided(b, in[3], block);
  x = b.reshape(x, {in[0], in[1], height, block, width, block});
  x = b.transpose(
      x, order == BlockOrder::BlockFirst ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4});
  return b.reshape(x, {in[0], in[1] * block * block, height, width});
}

}  // namespace offramp::ops
