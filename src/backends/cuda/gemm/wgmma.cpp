#include "backends/cuda/gemm/wgmma.h"

#include <vector>

#include "support/format.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

std::string_view depth_and_types(DType left) {
  switch (left) {
    case DType::Float16: return "k16.f32.f16.f16";
    case DType::BFloat16: return "k16.f32.bf16.bf16";
    case DType::Int8: return "k32.s32.s8.s8";
    case DType::UInt8: return "k32.s32.u8.s8";
    default: return "k32.f32.e4m3.e4m3";
  }
}

/// Floats take a sign for each operand, and those of 16 bits a layout for each in shared memory.
std::string options_of(const Wgmma& instruction) {
  if (!is_float(instruction.dtype)) return "";
  if (bit_width(instruction.dtype) == 8) return ", 1, 1";
  return fmt::format(", 1, 1{}, {:d}", instruction.left_in_registers ? "" : ", 0",
                     instruction.right_is_transposed);
}

}  // namespace

std::string define(std::string_view name, const Wgmma& instruction) {
  const bool sums_floats = is_float(instruction.dtype);
  std::vector<std::string> places;
  std::vector<std::string> sums;
  for (int index = 0; index < instruction.columns / 2; ++index) {
    places.push_back(fmt::format("%{}", index));
    sums.push_back(fmt::format("\"+{}\"(sums[{}])", sums_floats ? 'f' : 'r', index));
  }
  const std::size_t next = sums.size();
  const bool in_registers = instruction.left_in_registers;
  return fmt::format(
      R"(INLINE void {name}({sum}* sums, {parameter}, uint64 right, int adds) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{columns}{types} {{{places}}}, {left}, %{right}, adds{options}; }}"
      : {sums} : "r"(adds), "l"(right), {operand});
}}
)",
      fmt::arg("name", name), fmt::arg("sum", sums_floats ? "float" : "int32"),
      fmt::arg("parameter", in_registers ? "const uint32 (&left)[4]" : "uint64 left"),
      fmt::arg("columns", instruction.columns),
      fmt::arg("types", depth_and_types(instruction.dtype)),
      fmt::arg("places", fmt::join(places, ", ")), fmt::arg("sums", fmt::join(sums, ", ")),
      fmt::arg("adds", next), fmt::arg("right", next + 1),
      fmt::arg("left", in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", next + 2, next + 3,
                                                  next + 4, next + 5)
                                    : fmt::format("%{}", next + 2)),
      fmt::arg("operand", in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))"
                                       : R"("l"(left))"),
      fmt::arg("options", options_of(instruction)));
}

}  // namespace offramp::cuda
