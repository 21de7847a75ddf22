#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "offramp/tensor.h"

namespace offramp {

/// The name that NumPy and ml_dtypes use, such as "float32".
std::string_view to_text(DType dtype);
DType parse_dtype(std::string_view name);

int bit_width(DType dtype);
bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}

/// The product of `dims`. Fails if one is negative, or if no memory could hold that many.
std::int64_t element_count(std::span<const std::int64_t> dims);
std::size_t byte_count(DType dtype, std::span<const std::int64_t> dims);

}  // namespace offramp
