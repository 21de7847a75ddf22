#include "tensor/dtype.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace offramp {
namespace {

enum class Family { Bool, Signed, Unsigned, Float };

struct Description {
  DType dtype;
  std::string_view name;
  int bits;
  Family family;
};

constexpr auto kDescriptions = std::to_array<Description>({
    {DType::Bool, "bool", 8, Family::Bool},
    {DType::Int2, "int2", 2, Family::Signed},
    {DType::Int4, "int4", 4, Family::Signed},
    {DType::Int8, "int8", 8, Family::Signed},
    {DType::Int16, "int16", 16, Family::Signed},
    {DType::Int32, "int32", 32, Family::Signed},
    {DType::Int64, "int64", 64, Family::Signed},
    {DType::UInt2, "uint2", 2, Family::Unsigned},
    {DType::UInt4, "uint4", 4, Family::Unsigned},
    {DType::UInt8, "uint8", 8, Family::Unsigned},
    {DType::UInt16, "uint16", 16, Family::Unsigned},
    {DType::UInt32, "uint32", 32, Family::Unsigned},
    {DType::UInt64, "uint64", 64, Family::Unsigned},
    {DType::Float4E2M1, "float4_e2m1fn", 4, Family::Float},
    {DType::Float8E4M3, "float8_e4m3fn", 8, Family::Float},
    {DType::Float8E4M3Fnuz, "float8_e4m3fnuz", 8, Family::Float},
    {DType::Float8E5M2, "float8_e5m2", 8, Family::Float},
    {DType::Float8E5M2Fnuz, "float8_e5m2fnuz", 8, Family::Float},
    {DType::Float8E8M0, "float8_e8m0fnu", 8, Family::Float},
    {DType::Float16, "float16", 16, Family::Float},
    {DType::BFloat16, "bfloat16", 16, Family::Float},
    {DType::Float32, "float32", 32, Family::Float},
    {DType::Float64, "float64", 64, Family::Float},
});
static_assert(std::ranges::is_sorted(kDescriptions, {}, &Description::dtype) &&
              kDescriptions.size() == static_cast<std::size_t>(DType::Float64) + 1);

// Small enough that a count of bits cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

const Description& describe(DType dtype) { return kDescriptions.at(static_cast<int>(dtype)); }

}  // namespace

std::string_view to_text(DType dtype) { return describe(dtype).name; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDescriptions, name, &Description::name);
  if (found == kDescriptions.end()) fail("the element type {} is not supported", in_quotes(name));
  return found->dtype;
}

int bit_width(DType dtype) { return describe(dtype).bits; }
bool is_float(DType dtype) { return describe(dtype).family == Family::Float; }
bool is_signed_integer(DType dtype) { return describe(dtype).family == Family::Signed; }
bool is_unsigned_integer(DType dtype) { return describe(dtype).family == Family::Unsigned; }

std::int64_t element_count(std::span<const std::int64_t> dims) {
  // An empty tensor is held to the limit too, so that its strides cannot overflow.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : dims) {
    if (extent < 0) fail("the shape [{}] has a negative extent", fmt::join(dims, ", "));
    empty = empty || extent == 0;
    if (extent > 0 && (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements)) {
      fail("the shape [{}] has too many elements", fmt::join(dims, ", "));
    }
  }
  return empty ? 0 : count;
}

std::size_t byte_count(DType dtype, std::span<const std::int64_t> dims) {
  return (element_count(dims) * bit_width(dtype) + 7) / 8;
}

}  // namespace offramp
