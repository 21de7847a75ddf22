#include "bindings/dlpack.h"

#include <array>

#include "device/machine.h"
#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp::python {
namespace {

struct Code {
  DType dtype;
  nb::dlpack::dtype dlpack;
};

/// The types that DLPack has whole bytes for, the commonest first.
constexpr auto kCodes = std::to_array<Code>({
    {DType::Float16, {2, 16, 1}},
    {DType::BFloat16, {4, 16, 1}},
    {DType::Float32, {2, 32, 1}},
    {DType::Float64, {2, 64, 1}},
    {DType::Int8, {0, 8, 1}},
    {DType::Int16, {0, 16, 1}},
    {DType::Int32, {0, 32, 1}},
    {DType::Int64, {0, 64, 1}},
    {DType::UInt8, {1, 8, 1}},
    {DType::UInt16, {1, 16, 1}},
    {DType::UInt32, {1, 32, 1}},
    {DType::UInt64, {1, 64, 1}},
    {DType::Bool, {6, 8, 1}},
    {DType::Float8E4M3, {10, 8, 1}},
    {DType::Float8E4M3Fnuz, {11, 8, 1}},
    {DType::Float8E5M2, {12, 8, 1}},
    {DType::Float8E5M2Fnuz, {13, 8, 1}},
    {DType::Float8E8M0, {14, 8, 1}},
});

template <class Framework>
nb::object to_array(const Tensor& tensor) {
  const auto code = std::ranges::find(kCodes, tensor.dtype(), &Code::dtype);
  require(code != kCodes.end(), "DLPack cannot carry {}; use NumPy arrays", tensor.dtype());
  const nb::capsule owner(new Tensor(tensor),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const int device =
      tensor.device() == Device::Gpu ? nb::device::cuda::value : nb::device::cpu::value;
  return nb::cast(nb::ndarray<Framework>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                         code->dlpack, device, gpu_holding(tensor).value_or(0)));
}

}  // namespace

std::optional<DType> dtype_of(nb::dlpack::dtype given) {
  const auto code = std::ranges::find(kCodes, given, &Code::dlpack);
  return code == kCodes.end() ? std::nullopt : std::optional(code->dtype);
}

std::optional<Device> device_of(int dlpack_type) {
  switch (dlpack_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return Device::Host;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device::Gpu;
    default: return std::nullopt;
  }
}

bool view_into(Tensor& result, const DlTensor& tensor, std::span<const int> order) {
  const std::optional<DType> dtype = dtype_of(tensor.dtype);
  const std::optional<Device> device = device_of(tensor.device.device_type);
  const std::size_t rank = tensor.ndim;
  if (!dtype || !device || (!order.empty() && order.size() != rank)) return false;
  const auto source = [&](std::size_t axis) { return order.empty() ? axis : order[axis]; };

  void* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  bool is_known = result.data() == data && result.dtype() == dtype && result.device() == device &&
                  result.shape().size() == rank;
  bool is_dense = true;
  std::int64_t count = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t extent = tensor.shape[source(axis)];
    is_dense = is_dense && (extent == 1 || tensor.strides[source(axis)] == count);
    is_known = is_known && result.shape()[axis] == extent;
    count *= extent;
  }
  if (!is_dense && count > 0) return false;
  if (is_known) return true;
  Dims shape(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) shape[axis] = tensor.shape[source(axis)];
  result = Tensor(*dtype, std::move(shape), data, *device);
  return true;
}

std::optional<Tensor> from_dlpack(nb::handle capsule) {
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  require(nb::try_cast(capsule, *array, /*convert=*/false), "DLPack cannot carry it");
  require(dtype_of(array->dtype()).has_value(),
          "its element type (DLPack code {}, {} bits) is not supported", array->dtype().code,
          array->dtype().bits);
  require(device_of(array->device_type()).has_value(),
          "it is on a device (DLPack type {}) that is neither the CPU nor an NVIDIA GPU",
          array->device_type());
  const DlTensor described = {.data = const_cast<void*>(array->data()),
                              .device = {array->device_type(), array->device_id()},
                              .ndim = static_cast<std::int32_t>(array->ndim()),
                              .dtype = array->dtype(),
                              .shape = const_cast<std::int64_t*>(array->shape_ptr()),
                              .strides = const_cast<std::int64_t*>(array->stride_ptr())};
  Tensor view;
  if (!view_into(view, described)) return std::nullopt;
  return Tensor(view.dtype(), view.shape(), view.data(), view.device(), array);
}

nb::object to_dlpack(const Tensor& tensor) { return to_array<nb::array_api>(tensor); }

nb::object to_plain_numpy(const Tensor& tensor) { return to_array<nb::numpy>(tensor); }

}  // namespace offramp::python
