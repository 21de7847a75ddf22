#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <vector>

#include "offramp/tensor.h"
#include "tensor/dtype.h"

// Reads and writes the elements of host tensors of any type.

namespace offramp {

/// The four types in which arithmetic is done. Every element type fits one of them.
template <class T>
concept Number = std::same_as<T, float> || std::same_as<T, double> ||
                 std::same_as<T, std::int64_t> || std::same_as<T, std::uint64_t>;

template <Number T>
constexpr DType dtype_of() {
  if (std::same_as<T, float>) return DType::Float32;
  if (std::same_as<T, double>) return DType::Float64;
  return std::same_as<T, std::int64_t> ? DType::Int64 : DType::UInt64;
}

/// Calls `function<T>()` with the Number that holds every value of the float type `dtype`.
template <class Function>
auto with_float_type(DType dtype, const Function& function) {
  if (dtype == DType::Float64) return function.template operator()<double>();
  return function.template operator()<float>();
}

/// Calls `function<T>()` with the Number that holds every value of `dtype`.
template <class Function>
auto with_number_type(DType dtype, const Function& function) {
  if (is_float(dtype)) return with_float_type(dtype, function);
  if (is_unsigned_integer(dtype)) return function.template operator()<std::uint64_t>();
  return function.template operator()<std::int64_t>();
}

/// Converts each element. Integers wrap, floats round to nearest, and a float becomes an integer
/// by dropping its fraction.
void convert_elements(const Tensor& from, const Tensor& to);

/// `tensor` itself if it has that type, else a converted copy.
Tensor converted(const Tensor& tensor, DType dtype);

Tensor copy_of(const Tensor& tensor);

/// One byte for each element of a type narrower than that, and back.
Tensor unpacked(const Tensor& packed);
void pack(const Tensor& bytes, const Tensor& packed);

inline std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), tensor.byte_count()};
}

template <Number T>
std::vector<T> elements(const Tensor& tensor) {
  std::vector<T> values(tensor.element_count());
  convert_elements(tensor, Tensor(dtype_of<T>(), tensor.shape(), values.data()));
  return values;
}

template <Number T>
Tensor make_tensor(DType dtype, const Dims& shape, const std::vector<T>& values) {
  const Dims flat = {static_cast<std::int64_t>(values.size())};
  const Tensor given = Tensor(dtype_of<T>(), flat, const_cast<T*>(values.data())).reshaped(shape);
  Tensor result(dtype, shape);
  convert_elements(given, result);
  return result;
}

}  // namespace offramp
