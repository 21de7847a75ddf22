#pragma once

#include <offramp/c.h>

#include <array>
#include <string_view>

// export-triton reads this too, so it needs none of Triton's headers.

namespace offramp::triton {

struct ElementType {
  OfframpDType dtype;
  std::string_view name;  ///< In Triton's protocol. A configuration has "TYPE_" before it.
};

inline constexpr auto kElementTypes = std::to_array<ElementType>({
    {OFFRAMP_BOOL, "BOOL"},
    {OFFRAMP_INT8, "INT8"},
    {OFFRAMP_INT16, "INT16"},
    {OFFRAMP_INT32, "INT32"},
    {OFFRAMP_INT64, "INT64"},
    {OFFRAMP_UINT8, "UINT8"},
    {OFFRAMP_UINT16, "UINT16"},
    {OFFRAMP_UINT32, "UINT32"},
    {OFFRAMP_UINT64, "UINT64"},
    {OFFRAMP_FLOAT16, "FP16"},
    {OFFRAMP_BFLOAT16, "BF16"},
    {OFFRAMP_FLOAT32, "FP32"},
    {OFFRAMP_FLOAT64, "FP64"},
});

/// Empty if Triton has no such type.
constexpr std::string_view type_name(OfframpDType dtype) {
  for (const ElementType& type : kElementTypes) {
    if (type.dtype == dtype) return type.name;
  }
  return "";
}

/// 0 if Offramp has no such type.
constexpr OfframpDType type_named(std::string_view name) {
  for (const ElementType& type : kElementTypes) {
    if (type.name == name) return type.dtype;
  }
  return 0;
}

}  // namespace offramp::triton
