#include "c/tensors.h"

#include <algorithm>
#include <array>

#include "c/boundary.h"
#include "tensor/dtype.h"

namespace offramp::c {
namespace {

/// C's numbers are fixed, and those of DType are not.
struct Code {
  OfframpDType code;
  DType dtype;
};

constexpr auto kCodes = std::to_array<Code>({
    {OFFRAMP_FLOAT32, DType::Float32},
    {OFFRAMP_FLOAT16, DType::Float16},
    {OFFRAMP_BFLOAT16, DType::BFloat16},
    {OFFRAMP_FLOAT64, DType::Float64},
    {OFFRAMP_BOOL, DType::Bool},
    {OFFRAMP_INT64, DType::Int64},
    {OFFRAMP_INT32, DType::Int32},
    {OFFRAMP_INT16, DType::Int16},
    {OFFRAMP_INT8, DType::Int8},
    {OFFRAMP_INT4, DType::Int4},
    {OFFRAMP_INT2, DType::Int2},
    {OFFRAMP_UINT64, DType::UInt64},
    {OFFRAMP_UINT32, DType::UInt32},
    {OFFRAMP_UINT16, DType::UInt16},
    {OFFRAMP_UINT8, DType::UInt8},
    {OFFRAMP_UINT4, DType::UInt4},
    {OFFRAMP_UINT2, DType::UInt2},
    {OFFRAMP_FLOAT8_E4M3, DType::Float8E4M3},
    {OFFRAMP_FLOAT8_E4M3_FNUZ, DType::Float8E4M3Fnuz},
    {OFFRAMP_FLOAT8_E5M2, DType::Float8E5M2},
    {OFFRAMP_FLOAT8_E5M2_FNUZ, DType::Float8E5M2Fnuz},
    {OFFRAMP_FLOAT8_E8M0, DType::Float8E8M0},
    {OFFRAMP_FLOAT4_E2M1, DType::Float4E2M1},
});

DType dtype_of(OfframpDType code) {
  const auto* found = std::ranges::find(kCodes, code, &Code::code);
  if (found == kCodes.end()) fail<InvalidArgument>("{} is no OfframpDType", code);
  return found->dtype;
}

void expect_room(const Tensor& tensor, std::size_t bytes) {
  if (tensor.element_count() == 0) return;
  require(tensor.data() != nullptr, "its data is null");
  require(bytes >= tensor.byte_count(), "it has {}, but {}{} needs {}", counted(bytes, "byte"),
          tensor.dtype(), tensor.shape(), tensor.byte_count());
  const int alignment = std::max(bit_width(tensor.dtype()) / 8, 1);
  require(reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0,
          "its data is not aligned to {} bytes", alignment);
}

}  // namespace

OfframpDType code_of(DType dtype) {
  const auto* found = std::ranges::find(kCodes, dtype, &Code::dtype);
  invariant(found != kCodes.end(), "c.h has every element type");
  return found->code;
}

Device device_of(OfframpDevice code) {
  if (code != OFFRAMP_HOST && code != OFFRAMP_GPU)
    fail<InvalidArgument>("{} is no OfframpDevice", code);
  return code == OFFRAMP_GPU ? Device::Gpu : Device::Host;
}

OfframpTensor view_of(const std::string& name, const Tensor& tensor) {
  return {.name = name.c_str(),
          .dtype = code_of(tensor.dtype()),
          .device = tensor.device() == Device::Gpu ? OFFRAMP_GPU : OFFRAMP_HOST,
          .rank = tensor.shape().size(),
          .shape = tensor.shape().data(),
          .data = tensor.data(),
          .bytes = tensor.byte_count()};
}

Tensor tensor_of(const OfframpTensor& view, const char* role) try {
  const std::span shape = given_array(view.shape, view.rank, "its shape");
  Tensor tensor(dtype_of(view.dtype), {shape.begin(), shape.end()}, view.data,
                device_of(view.device));
  expect_room(tensor, view.bytes);
  return tensor;
} catch (const Error& error) {
  const std::string which =
      view.name != nullptr ? fmt::format("{} {}", role, in_quotes(view.name)) : role;
  fail<InvalidArgument>("cannot use {}: {}", which, error.what());
}

NamedTensors named_tensors(const OfframpTensor* views, std::size_t count, const char* role) {
  if (views == nullptr && count > 0) fail<InvalidArgument>("the array of {}s is null", role);
  NamedTensors tensors;
  tensors.reserve(count);
  for (const OfframpTensor& view : std::span(views, count)) {
    if (view.name == nullptr) fail<InvalidArgument>("{} {} has no name", role, tensors.size());
    tensors.emplace_back(view.name, tensor_of(view, role));
  }
  return tensors;
}

}  // namespace offramp::c

using namespace offramp::c;

OfframpTensors::OfframpTensors(offramp::NamedTensors tensors) : owned(std::move(tensors)) {
  views.reserve(owned.size());
  for (const auto& [name, tensor] : owned) views.push_back(view_of(name, tensor));
}

OfframpStatus offramp_tensors_view(const OfframpTensors* tensors, const OfframpTensor** items,
                                   size_t* count, char** error) {
  return guarded(items, error, [&] {
    given(count, "count") = 0;
    *count = given(tensors, "tensors").views.size();
    return tensors->views.data();
  });
}

void offramp_tensors_release(OfframpTensors* tensors) { delete tensors; }
