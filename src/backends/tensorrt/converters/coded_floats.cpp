#include "backends/tensorrt/converters/coded_floats.h"

#include <cmath>
#include <numeric>

#include "backends/tensorrt/converters/extremes.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

constexpr std::int64_t kCodes = 256;

std::vector<float> values_of_codes(DType dtype) {
  const Tensor all(dtype, {kCodes});
  std::iota(all.data<std::uint8_t>(), all.data<std::uint8_t>() + kCodes, 0);
  return elements<float>(all);
}

std::int64_t code_of(float x, DType dtype) {
  return *make_tensor(dtype, {}, std::vector{x}).data<std::uint8_t>();
}

/// For each code without a sign, the least float that rounds to it. The last is where they
/// overflow.
std::vector<float> thresholds_of(DType dtype) {
  std::vector<float> values = values_of_codes(dtype);
  values.resize(kCodes / 2);
  std::erase_if(values, [](float x) { return !std::isfinite(x); });
  values.push_back(2 * values.back() - values[values.size() - 2]);
  std::vector<float> thresholds = {0};
  for (std::size_t code = 1; code < values.size(); ++code) {
    const float middle = std::midpoint(values[code - 1], values[code]);
    const bool rounds_down = std::cmp_equal(code_of(middle, dtype), code - 1);
    thresholds.push_back(rounds_down ? std::nextafter(middle, INFINITY) : middle);
  }
  return thresholds;
}

template <class T>
NetTensor look_up(Net& net, const std::vector<T>& table, DType dtype, const NetTensor& places) {
  const NetTensor entries = net.constant(make_tensor(dtype, {std::ssize(table)}, table));
  return net.add(layers::Gather(), {entries, places}, Type{dtype, places.shape()});
}

}  // namespace

bool is_coded_float(DType dtype) {
  return is_float(dtype) && bit_width(dtype) == 8 && dtype != DType::Float8E4M3;
}

NetTensor decoded(Net& net, const NetTensor& codes, DType dtype) {
  return look_up(net, values_of_codes(dtype), DType::Float32, codes);
}

NetTensor encoded(Net& net, const NetTensor& x, DType dtype) {
  using enum layers::ElementWiseOperation;
  std::vector<float> thresholds = thresholds_of(dtype);
  thresholds.resize(kCodes, thresholds.back());
  std::vector<std::int64_t> codes;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float threshold : thresholds) codes.push_back(code_of(sign * threshold, dtype));
  }

  // A binary search finds the last threshold that each magnitude reaches.
  const NetTensor magnitude = unary(net, layers::UnaryOperation::Abs, x);
  NetTensor place = with_rank(net, scalar(net, 0, DType::Int32), x.rank());
  for (auto step = kCodes / 2; step >= 1; step /= 2) {
    const NetTensor next = elementwise(net, Sum, place, static_cast<double>(step));
    const NetTensor threshold = look_up(net, thresholds, DType::Float32, next);
    place = select(net, elementwise(net, Less, magnitude, threshold), place, next);
  }
  // Only its reciprocal shows the sign of a zero.
  const NetTensor reciprocal = unary(net, layers::UnaryOperation::Recip, x);
  const NetTensor is_negative =
      elementwise(net, Or, elementwise(net, Less, x, 0), elementwise(net, Less, reciprocal, 0));
  place = select(net, is_negative, elementwise(net, Sum, place, kCodes), place);
  return select(net, is_nan(net, x),
                scalar(net, static_cast<double>(code_of(NAN, dtype)), DType::Int32),
                look_up(net, codes, DType::Int32, place));
}

}  // namespace offramp::tensorrt
