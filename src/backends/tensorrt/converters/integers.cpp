#include "backends/tensorrt/converters/integers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

using enum layers::ElementWiseOperation;

/// 1, 2, 4 and so on, wrapping as `dtype` does.
NetTensor powers_of_two(Net& net, int count, DType dtype) {
  std::vector<std::uint64_t> powers;
  for (std::uint64_t power = 1; std::ssize(powers) < count; power *= 2) powers.push_back(power);
  return net.constant(make_tensor(dtype, {count}, powers));
}

NetTensor modulo(Net& net, const NetTensor& x, double divisor) {
  return remainder(net, FloorDiv, x, scalar(net, divisor, x.dtype()));
}

/// 2 to the power of each count. One that is negative or above `most` stands for `most`.
NetTensor shift_factors(Net& net, const NetTensor& counts, int most) {
  const NetTensor limit = scalar(net, most, counts.dtype());
  const NetTensor held = elementwise(net, Min, counts, limit);
  const NetTensor indices = select(net, elementwise(net, Less, counts, 0), limit, held);
  const NetTensor table = powers_of_two(net, most + 1, counts.dtype());
  return net.add(layers::Gather(), {table, cast(net, indices, DType::Int32)}, counts.type);
}

/// The bits of each element, laid along a new axis, are multiplied and summed up again.
NetTensor bitwise_and(Net& net, const NetTensor& x, const NetTensor& y, DType dtype) {
  const bool has_sign = is_signed_integer(dtype);
  const int count = bit_width(dtype) - (has_sign ? 1 : 0);
  const NetTensor places = powers_of_two(net, count, x.dtype());
  const auto bits_of = [&](const NetTensor& number) {
    Shape shape = number.shape();
    shape.emplace_back(1);
    return modulo(net, elementwise(net, FloorDiv, reshape(net, number, shape), places), 2);
  };
  const NetTensor x_bits = bits_of(x);
  const NetTensor shared = elementwise(net, Prod, x_bits, bits_of(y));
  const NetTensor terms = elementwise(net, Prod, shared, places);

  Type type = terms.type;
  type.shape.back() = 1;
  const layers::Reduce layer = {layers::ReduceOperation::Sum, axis_mask({x.rank()})};
  const NetTensor column = net.add(layer, {terms}, type);
  type.shape.pop_back();
  NetTensor sum = reshape(net, column, type.shape);
  if (!has_sign) return sum;
  const NetTensor both_negative = elementwise(net, Less, elementwise(net, Max, x, y), 0);
  return select(net, both_negative, elementwise(net, Sum, sum, -std::ldexp(1, count)), sum);
}

/// How many bits its largest element may have.
int exponent_bits(const Value* exponent) {
  if (!exponent->constant) return std::max(bit_width(exponent->dtype()) - 1, 8);
  std::int64_t largest = 1;
  for (const auto value : elements<std::int64_t>(exponent->constant->tensor)) {
    largest = std::max(largest, value);
  }
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(largest)));
}

}  // namespace

NetTensor widened(Net& net, const Value* value) {
  if (!is_byte(value->dtype())) return net.tensor(value);
  if (value->constant) return net.constant(converted(value->constant->tensor, DType::Int32));
  return cast(net, net.tensor(value), DType::Int32);
}

NetTensor narrowed(Net& net, const NetTensor& x, DType dtype) {
  return cast(net, x, held_type({dtype, {}}).dtype);
}

NetTensor wrapped(Net& net, const NetTensor& x, DType dtype) {
  if (dtype == DType::UInt8) return narrowed(net, modulo(net, x, 256), dtype);
  if (dtype != DType::Int8) return cast(net, x, dtype);
  const NetTensor raised = modulo(net, elementwise(net, Sum, x, 128), 256);
  return narrowed(net, elementwise(net, Sub, raised, 128), dtype);
}

NetTensor bitwise(Net& net, ops::BinaryKind kind, const NetTensor& x, const NetTensor& y,
                  DType dtype) {
  NetTensor both = bitwise_and(net, x, y, dtype);
  if (kind == ops::BinaryKind::And) return both;
  // No step overflows: each takes bits away that are there, or adds some that are not.
  const NetTensor y_alone = elementwise(net, Sub, y, both);
  return elementwise(net, Sum, kind == ops::BinaryKind::Or ? x : elementwise(net, Sub, x, both),
                     y_alone);
}

NetTensor shift_left(Net& net, const NetTensor& x, const NetTensor& count) {
  return elementwise(net, Prod, x, shift_factors(net, count, bit_width(x.dtype())));
}

NetTensor shift_right(Net& net, const NetTensor& x, const NetTensor& count) {
  // The last factor has wrapped to a negative number. It marks a shift that leaves only the sign.
  const NetTensor factors = shift_factors(net, count, bit_width(x.dtype()) - 1);
  const NetTensor sign = elementwise(net, Max, elementwise(net, Min, x, 0), -1);
  const NetTensor quotient = elementwise(net, FloorDiv, x, elementwise(net, Max, factors, 1));
  return select(net, elementwise(net, Less, factors, 0), sign, quotient);
}

// By repeated squaring.
NetTensor integer_power(Net& net, const NetTensor& base, const Value* exponent) {
  const NetTensor given = widened(net, exponent);
  NetTensor rest = given;
  NetTensor square = base;
  NetTensor result = scalar(net, 1, base.dtype());
  for (int bit = 0, bits = exponent_bits(exponent); bit < bits; ++bit) {
    if (bit > 0) square = elementwise(net, Prod, square, square);
    const NetTensor half = elementwise(net, FloorDiv, rest, 2);
    const NetTensor is_even = elementwise(net, Equal, elementwise(net, Sum, half, half), rest);
    result = select(net, is_even, result, elementwise(net, Prod, result, square));
    rest = half;
  }
  // Only 1 and -1 have whole reciprocals.
  const NetTensor is_unit =
      elementwise(net, Equal, unary(net, layers::UnaryOperation::Abs, base), 1);
  const NetTensor reciprocal = select(net, is_unit, result, scalar(net, 0, base.dtype()));
  return select(net, elementwise(net, Less, given, 0), reciprocal, result);
}

}  // namespace offramp::tensorrt
