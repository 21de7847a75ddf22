#include <nanobind/ndarray.h>

#include <array>

#include "bindings/bindings.h"
#include "device/machine.h"
#include "support/error.h"
#include "tensor/elements.h"

namespace offramp::python {
namespace {

using Array = nb::ndarray<nb::ro>;

/// DLPack's code for each type that it has whole bytes for.
constexpr auto kCodes = std::to_array<std::pair<DType, std::uint8_t>>({
    {DType::Int8, 0},
    {DType::Int16, 0},
    {DType::Int32, 0},
    {DType::Int64, 0},
    {DType::UInt8, 1},
    {DType::UInt16, 1},
    {DType::UInt32, 1},
    {DType::UInt64, 1},
    {DType::Float16, 2},
    {DType::Float32, 2},
    {DType::Float64, 2},
    {DType::BFloat16, 4},
    {DType::Bool, 6},
    {DType::Float8E4M3, 10},
    {DType::Float8E4M3Fnuz, 11},
    {DType::Float8E5M2, 12},
    {DType::Float8E5M2Fnuz, 13},
    {DType::Float8E8M0, 14},
});

DType from_dlpack(nb::dlpack::dtype given) {
  for (const auto& [dtype, code] : kCodes) {
    if (given.code == code && given.bits == bit_width(dtype) && given.lanes == 1) return dtype;
  }
  fail("its element type (DLPack code {}, {} bits) is not supported", given.code, given.bits);
}

nb::dlpack::dtype to_dlpack(DType wanted) {
  for (const auto& [dtype, code] : kCodes) {
    if (dtype == wanted) return {code, static_cast<std::uint8_t>(bit_width(dtype)), 1};
  }
  fail("DLPack cannot carry {}; use NumPy arrays", wanted);
}

Device device_of(const Array& array) {
  const int type = array.device_type();
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::Host;
  require(type == nb::device::cuda::value || type == nb::device::cuda_managed::value,
          "it is on a device (DLPack type {}) that is neither the CPU nor an NVIDIA GPU", type);
  return Device::Gpu;
}

/// Shares the array's memory. `dtype` overrides its type: NumPy cannot export those of ml_dtypes.
Tensor from_array(const Array& array, const std::optional<std::string>& dtype) {
  const Dims shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    require(array.size() == 0 || shape[axis] == 1 || array.stride(axis) == stride,
            "it is not contiguous");
  }
  const DType type = dtype ? parse_dtype(*dtype) : from_dlpack(array.dtype());
  void* data = const_cast<void*>(array.data());
  if (bit_width(type) >= 8)
    return {type, shape, data, device_of(array), std::make_shared<Array>(array)};
  Tensor packed(type, shape);
  pack(Tensor(DType::UInt8, shape, data), packed);
  return packed;
}

/// The caller keeps the memory alive.
Tensor at_address(std::uintptr_t address, const std::string& dtype, const Dims& shape,
                  bool on_gpu) {
  void* data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return {parse_dtype(dtype), shape, data, on_gpu ? Device::Gpu : Device::Host};
}

template <class Framework>
nb::ndarray<Framework> to_array(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const int device =
      tensor.device() == Device::Gpu ? nb::device::cuda::value : nb::device::cpu::value;
  return {tensor.data(), shape.size(),
          shape.data(),  owner,
          nullptr,       to_dlpack(tensor.dtype()),
          device,        gpu_holding(tensor).value_or(0)};
}

/// The bytes of a host tensor, with at least one to an element.
nb::ndarray<nb::numpy> to_bytes(const Tensor& tensor) {
  const auto whole =
      std::make_shared<Tensor>(bit_width(tensor.dtype()) < 8 ? unpacked(tensor) : tensor);
  const auto count = static_cast<std::int64_t>(whole->byte_count());
  return to_array<nb::numpy>({DType::UInt8, {count}, whole->data(), whole->device(), whole});
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("from_array", from_array, nb::arg("array").noconvert(),
                  nb::arg("dtype") = nb::none())
      .def_static("at", at_address)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_text(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro(
          "address",
          [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); })
      .def_prop_ro("on_gpu", [](const Tensor& tensor) { return tensor.device() == Device::Gpu; })
      .def("bytes", to_bytes)
      .def("dlpack", to_array<nb::array_api>);
}

}  // namespace offramp::python
