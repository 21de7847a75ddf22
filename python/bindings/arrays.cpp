#include "bindings/arrays.h"

#include "bindings/numpy.h"
#include "bindings/python_lock.h"
#include "bindings/pytorch.h"
#include "support/error.h"
#include "tensor/dtype.h"
#include "tensor/elements.h"

namespace offramp::python {
namespace {

using nb::literals::operator""_a;

nb::module_ helpers() { return nb::module_::import_("offramp._arrays"); }

Tensor owned_by(nb::handle owner, const Tensor& view) {
  return {view.dtype(), view.shape(), view.data(), view.device(),
          std::make_shared<Held>(nb::borrow(owner))};
}

Tensor from_numpy(nb::handle array, const NumPyView& view) {
  if (bit_width(view.dtype) >= 8) return owned_by(array, {view.dtype, view.shape, view.data});
  Tensor packed(view.dtype, view.shape);
  pack(Tensor(DType::UInt8, view.shape, view.data), packed);
  return packed;
}

bool is_foreign(nb::handle value) {
  return !is_numpy_array(value) && nb::hasattr(value, "__dlpack__");
}

bool is_on_gpu(nb::handle value) {
  if (const PyTorch* torch = PyTorch::of(value)) return torch->gpu_of(value).has_value();
  return device_of(nb::cast<int>(nb::int_(value.attr("__dlpack_device__")()[0]))) == Device::Gpu;
}

/// Its library makes the stream wait. Nothing unless it is contiguous.
std::optional<Tensor> from_library(nb::handle value, const StreamOf& stream) {
  if (!is_on_gpu(value)) return from_dlpack(value.attr("__dlpack__")());
  constexpr std::uintptr_t kDefaultStream = 1;
  const std::uintptr_t handle = std::max(address(stream()), kDefaultStream);
  const PyTorch* torch = PyTorch::of(value);
  return from_dlpack(torch != nullptr ? torch->to_capsule(value, handle)
                                      : value.attr("__dlpack__")("stream"_a = handle));
}

Tensor expect_contiguous(std::optional<Tensor> tensor) {
  if (!tensor) fail("it is not contiguous");
  return *std::move(tensor);
}

/// Takes one that is detached, so that nothing can give it other memory.
Tensor from_pytorch(const PyTorch& torch, nb::handle tensor, const StreamOf& stream) {
  const std::optional<int> gpu = torch.gpu_of(tensor);
  const bool must_wait = gpu && torch.current_stream(*gpu) != stream();
  const std::optional<Tensor> view = must_wait ? std::nullopt : peek(tensor);
  return view ? owned_by(tensor, *view) : expect_contiguous(from_library(tensor, stream));
}

Tensor share_numpy(nb::handle array, bool writes) {
  const std::optional<NumPyView> view = view_of_numpy(array);
  if (!view) {
    const nb::object dtype = array.attr("dtype");
    require(nb::cast<bool>(array.attr("flags").attr("c_contiguous")) &&
                nb::cast<bool>(dtype.attr("isnative")),
            "it is not contiguous, or not in this machine's byte order");
    fail("the element type {} is not supported", in_quotes(nb::str(dtype).c_str()));
  }
  require(!writes || view->is_writable, "it is read-only");
  return from_numpy(array, *view);
}

}  // namespace

std::optional<Tensor> peek(nb::handle value) {
  if (is_numpy_array(value)) {
    std::optional<NumPyView> view = view_of_numpy(value);
    if (!view || bit_width(view->dtype) < 8) return std::nullopt;
    return Tensor(view->dtype, std::move(view->shape), view->data);
  }
  const PyTorch* torch = PyTorch::of(value);
  Tensor view;
  const bool is_viewed =
      torch != nullptr && torch->is_plain(value) && torch->view_into(view, value);
  return is_viewed ? std::optional(std::move(view)) : std::nullopt;
}

Tensor to_tensor(nb::handle given, std::optional<DType> dtype, const StreamOf& stream) {
  const nb::object value = helpers().attr("as_reals")(given);
  if (const PyTorch* torch = PyTorch::of(value)) {
    const nb::object dense = value.attr("detach")().attr("resolve_neg")().attr("contiguous")();
    return from_pytorch(*torch, dense, stream);
  }
  if (is_foreign(value)) {
    std::optional<Tensor> tensor = from_library(value, stream);
    if (!tensor && nb::hasattr(value, "copy")) tensor = from_library(value.attr("copy")(), stream);
    return expect_contiguous(std::move(tensor));
  }
  if (is_numpy_array(value)) {
    if (const std::optional<NumPyView> view = view_of_numpy(value)) return from_numpy(value, *view);
  }
  const nb::object name = dtype ? nb::cast(to_text(*dtype)) : nb::none();
  return share_numpy(helpers().attr("dense")(value, name), /*writes=*/false);
}

Tensor share(nb::handle value, const StreamOf& stream, bool writes) {
  if (const PyTorch* torch = PyTorch::of(value)) {
    require(!nb::cast<bool>(value.attr("is_neg")()), "it is a negated view; call resolve_neg()");
    return from_pytorch(*torch, value.attr("detach")(), stream);
  }
  if (is_foreign(value)) return expect_contiguous(from_library(value, stream));
  if (!is_numpy_array(value)) fail("it is a {}, not an array", class_name(value));
  Tensor tensor = share_numpy(value, writes);
  require(bit_width(tensor.dtype()) >= 8 || tensor.element_count() == 0,
          "NumPy does not pack {}, so its memory cannot be shared", tensor.dtype());
  return tensor;
}

std::function<nb::object(const Tensor&)> result_maker(std::span<const nb::object> inputs) {
  auto leader = std::ranges::find_if(
      inputs, [](nb::handle input) { return is_foreign(input) && is_on_gpu(input); });
  const bool has_gpu = leader != inputs.end();
  if (!has_gpu) leader = std::ranges::find_if(inputs, is_foreign);
  if (leader == inputs.end()) return to_numpy;
  if (const PyTorch* torch = PyTorch::of(*leader)) {
    return [torch](const Tensor& tensor) { return torch->from_tensor(tensor); };
  }
  const nb::object importer = helpers().attr("importer_of")(*leader);
  if (importer.is_none()) return has_gpu ? to_dlpack : to_numpy;
  return [importer](const Tensor& tensor) { return importer(to_dlpack(tensor)); };
}

nb::dict as_dict(std::string_view role, nb::handle values) {
  if (PyDict_CheckExact(values.ptr())) return nb::borrow<nb::dict>(values);
  if (!is_mapping(values)) {
    fail("the {}s must be a dict by name, not a {}", role, class_name(values));
  }
  nb::dict copied;
  copied.update(values);
  return copied;
}

void blame(std::string_view role, std::string_view name) {
  const auto refuse = [&](std::string_view cause) { fail(R"({} "{}": {})", role, name, cause); };
  try {
    throw;
  } catch (const Error& error) {
    refuse(error.what());
  } catch (const nb::python_error& error) {
    const nb::object ours = nb::module_::import_("offramp._core").attr("Error");
    for (PyObject* kind :
         {ours.ptr(), PyExc_BufferError, PyExc_RuntimeError, PyExc_TypeError, PyExc_ValueError}) {
      if (error.matches(kind)) refuse(nb::str(error.value()).c_str());
    }
  }
  throw;
}

NamedTensors convert_named(std::string_view role, nb::handle values,
                           const std::function<Tensor(nb::handle)>& convert) {
  NamedTensors tensors;
  for (const nb::handle item : as_dict(role, values).items()) {
    const std::string name = nb::str(nb::object(item[0])).c_str();
    try {
      tensors.emplace_back(name, convert(item[1]));
    } catch (...) {
      blame(role, name);
    }
  }
  return tensors;
}

}  // namespace offramp::python
