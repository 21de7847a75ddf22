#pragma once

#include <map>

#include "bindings/dlpack.h"

namespace offramp::python {

/// What a call needs of PyTorch, which is never linked. Tensors and streams are read through
/// DLPack's table of C functions, or through Python in versions that lack it. All of this needs
/// Python's lock.
class PyTorch {
 public:
  /// Null unless PyTorch has been imported.
  static PyTorch* find();

  /// Null unless `value` is a tensor of PyTorch's.
  static PyTorch* of(nb::handle value);

  /// Whether its elements are what its memory holds, as those of a subclass need not be.
  bool is_plain(nb::handle tensor) const;

  /// As `python::view_into`. Also false for a tensor that has no strided memory.
  bool view_into(Tensor& result, nb::handle tensor, std::span<const int> order = {}) const;

  /// Null for a tensor that has no strided memory.
  void* address_of(nb::handle tensor) const;

  bool has_started_cuda() const;
  std::optional<int> gpu_of(nb::handle tensor) const;
  Stream current_stream(int gpu) const;

  /// Keeps the tensor's memory from being used again until the stream has done its work.
  void record_stream(nb::handle tensor, int gpu, Stream stream);

  /// From PyTorch's allocator, for the current stream. Unlike CUDA's own it does not wait. DLPack's
  /// table has one too, but `record_stream` would not protect its tensors.
  nb::object empty(DType dtype, const Dims& shape, int gpu);

  nb::object from_tensor(const Tensor& tensor) const;

  /// For DLPack's consumers, once the stream has been made to wait for the current one.
  nb::object to_capsule(nb::handle tensor, std::uintptr_t stream) const;

 private:
  struct Exchange;

  struct OnGpu {
    nb::object device;
    nb::object stream;  // The one that was recorded last, and its handle.
    Stream handle = nullptr;
  };

  PyTorch();

  /// Calls `read` with the tensor's description, if it has one.
  template <class Reader>
  void describe(nb::handle tensor, const Reader& read) const;

  OnGpu& on_gpu(int gpu);

  nb::module_ torch_;
  nb::module_ helpers_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  const Exchange* exchange_ = nullptr;
  std::map<int, OnGpu> gpus_;
  std::map<DType, nb::object> dtypes_;
};

}  // namespace offramp::python
