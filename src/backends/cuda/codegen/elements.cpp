#include "backends/cuda/codegen/elements.h"

#include <array>

#include "tensor/dtype.h"

namespace offramp::cuda {

std::string_view element_type(DType dtype) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"Bool",       "Int2",       "Int4",       "Int8",           "Int16",      "Int32",
       "Int64",      "UInt2",      "UInt4",      "UInt8",          "UInt16",     "UInt32",
       "UInt64",     "Float4E2M1", "Float8E4M3", "Float8E4M3Fnuz", "Float8E5M2", "Float8E5M2Fnuz",
       "Float8E8M0", "Float16",    "BFloat16",   "Float32",        "Float64"});
  static_assert(kNames.size() == static_cast<std::size_t>(DType::Float64) + 1);
  return kNames.at(static_cast<std::size_t>(dtype));
}

CType number_type(DType dtype) {
  const bool is_wide = bit_width(dtype) == 64;
  if (is_float(dtype)) return is_wide ? CType::Double : CType::Float;
  if (is_signed_integer(dtype)) return is_wide ? CType::Int64 : CType::Int32;
  if (is_unsigned_integer(dtype)) return is_wide ? CType::UInt64 : CType::UInt32;
  return CType::Bool;
}

}  // namespace offramp::cuda
