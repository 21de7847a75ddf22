#include "bindings/pytorch.h"

#include "bindings/python_lock.h"
#include "tensor/dtype.h"

namespace offramp::python {

/// The layout of `DLPackExchangeAPI`, of major version 1.
struct PyTorch::Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  const Exchange* older;
  void* allocate;
  void* export_owned;
  void* import_owned;
  int (*describe)(void* tensor, DlTensor* result);
  int (*current_stream)(std::int32_t device_type, std::int32_t device, Stream* result);
};

PyTorch::PyTorch()
    : torch_(nb::module_::import_("torch")),
      helpers_(nb::module_::import_("offramp._torch.tensors")),
      tensor_type_(torch_.attr("Tensor")),
      parameter_type_(torch_.attr("nn").attr("Parameter")) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object table = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), kCapsuleName) == 0) return;
  const auto* found = static_cast<const Exchange*>(PyCapsule_GetPointer(table.ptr(), kCapsuleName));
  while (found != nullptr && found->major != 1) found = found->older;
  if (found != nullptr && found->describe != nullptr) exchange_ = found;
}

PyTorch* PyTorch::find() {
  // Never destroyed, since Python has gone by then.
  static PyTorch* instance = nullptr;
  if (instance != nullptr) return instance;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (module && nb::hasattr(module, "Tensor")) instance = new PyTorch;
  return instance;
}

PyTorch* PyTorch::of(nb::handle value) {
  PyTorch* torch = find();
  return torch != nullptr && is_instance(value, torch->tensor_type_) ? torch : nullptr;
}

template <class Reader>
void PyTorch::describe(nb::handle tensor, const Reader& read) const {
  if (exchange_ != nullptr) {
    DlTensor described;
    return exchange_->describe(tensor.ptr(), &described) == 0 ? read(described) : PyErr_Clear();
  }
  const nb::object to_dlpack = torch_.attr("to_dlpack");
  const nb::object capsule = nb::steal(PyObject_CallOneArg(to_dlpack.ptr(), tensor.ptr()));
  if (!capsule) return PyErr_Clear();
  read(*static_cast<const DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor")));
}

bool PyTorch::is_plain(nb::handle tensor) const {
  const nb::handle type = tensor.type();
  return (type.is(tensor_type_) || type.is(parameter_type_)) &&
         !nb::cast<bool>(tensor.attr("is_neg")());
}

bool PyTorch::view_into(Tensor& result, nb::handle tensor, std::span<const int> order) const {
  bool is_viewed = false;
  describe(tensor, [&](const DlTensor& x) { is_viewed = python::view_into(result, x, order); });
  return is_viewed;
}

void* PyTorch::address_of(nb::handle tensor) const {
  void* data = nullptr;
  describe(tensor, [&](const DlTensor& x) { data = static_cast<char*>(x.data) + x.byte_offset; });
  return data;
}

bool PyTorch::has_started_cuda() const {
  return nb::cast<bool>(torch_.attr("cuda").attr("is_initialized")());
}

std::optional<int> PyTorch::gpu_of(nb::handle tensor) const {
  if (!nb::cast<bool>(tensor.attr("is_cuda"))) return std::nullopt;
  return nb::cast<int>(tensor.attr("get_device")());
}

Stream PyTorch::current_stream(int gpu) const {
  if (exchange_ == nullptr) {
    const nb::object stream = torch_.attr("cuda").attr("current_stream")(gpu);
    return to_pointer(nb::cast<std::uintptr_t>(stream.attr("cuda_stream")));
  }
  Stream stream = nullptr;
  if (exchange_->current_stream(nb::device::cuda::value, gpu, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

PyTorch::OnGpu& PyTorch::on_gpu(int gpu) {
  OnGpu& known = gpus_[gpu];
  if (!known.device) known.device = torch_.attr("device")("cuda", gpu);
  return known;
}

void PyTorch::record_stream(nb::handle tensor, int gpu, Stream stream) {
  OnGpu& known = on_gpu(gpu);
  if (!known.stream || known.handle != stream) {
    known.stream = helpers_.attr("stream_of")(address(stream), gpu);
    known.handle = stream;
  }
  tensor.attr("record_stream")(known.stream);
}

nb::object PyTorch::empty(DType dtype, const Dims& shape, int gpu) {
  using nb::literals::operator""_a;
  nb::object& type = dtypes_[dtype];
  if (!type) type = torch_.attr(nb::cast(to_text(dtype)));
  return torch_.attr("empty")(shape, "dtype"_a = type, "device"_a = on_gpu(gpu).device);
}

nb::object PyTorch::from_tensor(const Tensor& tensor) const {
  // The function takes a bare capsule in a fraction of the time.
  return torch_.attr("from_dlpack")(to_dlpack(tensor).attr("__dlpack__")());
}

nb::object PyTorch::to_capsule(nb::handle tensor, std::uintptr_t stream) const {
  return helpers_.attr("to_dlpack")(tensor, stream);
}

}  // namespace offramp::python
