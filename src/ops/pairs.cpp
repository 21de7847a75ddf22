#include "ops/pairs.h"

#include "ops/movement.h"
#include "tensor/elements.h"

namespace offramp::ops::pairs {
namespace {

std::int64_t parts_axis(const Value* x) { return x->rank() - 1; }

const Value* part(Builder& b, const Value* x, std::int64_t index) {
  return b.slice(x, parts_axis(x), index, 1);
}

const Value* swapped(Builder& b, const Value* x) { return b.slice(x, parts_axis(x), 1, 2, -1); }

/// Each part times a number of its own.
const Value* scaled(Builder& b, const Value* x, double real, double imaginary) {
  Dims shape(x->rank(), 1);
  shape.back() = 2;
  return b.mul(x, b.constant(make_tensor<double>(x->dtype(), shape, {real, imaginary})));
}

/// With the two axes from `first` on as one.
const Value* merged(Builder& b, const Value* x, std::int64_t first) {
  Shape shape = x->shape();
  shape[first] = shape[first] * shape[first + 1];
  shape.erase(shape.begin() + first + 1);
  return b.reshape(x, shape);
}

}  // namespace

// A selection, unlike a concatenation, fuses with whatever computes the parts and reads them.
const Value* join(Builder& b, const Value* real, const Value* imaginary) {
  const Value* is_real = b.constant(make_tensor<std::int64_t>(DType::Bool, {2}, {1, 0}));
  const Value* first = b.unsqueeze(real, {real->rank()});
  return b.select(is_real, first, b.unsqueeze(imaginary, {imaginary->rank()}));
}

const Value* from_real(Builder& b, const Value* x) { return join(b, x, b.scalar(0, x->dtype())); }

const Value* real_part(Builder& b, const Value* x) {
  return b.squeeze(part(b, x, 0), {parts_axis(x)});
}

const Value* imaginary_part(Builder& b, const Value* x) {
  return b.squeeze(part(b, x, 1), {parts_axis(x)});
}

const Value* conjugate(Builder& b, const Value* x) { return scaled(b, x, 1, -1); }

bool is_conjugation(const Op& op, const Values& other_operands) {
  const auto* binary = op.as<Binary>();
  if (binary == nullptr || binary->kind != BinaryKind::Mul) return false;
  const std::optional<Constant>& signs = other_operands[0]->constant;
  return signs && signs->tensor.element_count() == 2 &&
         elements<double>(signs->tensor) == std::vector<double>{1, -1};
}

// It never takes the pairs apart, so it is elementwise work on views of its operands.
const Value* multiply(Builder& b, const Value* left, const Value* right) {
  const Value* straight = b.mul(left, part(b, right, 0));
  const Value* crossed = b.mul(swapped(b, left), part(b, right, 1));
  return b.add(straight, scaled(b, crossed, -1, 1));
}

const Value* matmul(Builder& b, const Value* left, const Value* right) {
  const std::int64_t rows = right->rank() - 3;
  const Size columns = right->shape()[rows + 1];
  if (left->shape().back() == 2) {
    // Each row is followed by i times itself, which the imaginary parts on the left then meet.
    const Value* turned = scaled(b, swapped(b, right), -1, 1);
    const Values both = {b.unsqueeze(right, {rows + 1}), b.unsqueeze(turned, {rows + 1})};
    right = merged(b, b.concat(both, rows + 1), rows);
  }
  left = merged(b, left, left->rank() - 2);
  const Value* product = b.matmul(left, merged(b, right, rows + 1));
  Shape shape = product->shape();
  shape.back() = columns;
  shape.emplace_back(2);
  return b.reshape(product, shape);
}

}  // namespace offramp::ops::pairs
