#pragma once

#include <functional>
#include <span>

#include "bindings/bindings.h"

// Passes NumPy's arrays, PyTorch's tensors and those of any DLPack library in and out.

namespace offramp::python {

/// Gives the stream that will read a tensor. It is asked only for one on a GPU.
using StreamOf = std::function<Stream()>;

/// The memory of a contiguous array of NumPy's or tensor of PyTorch's, with no owner.
std::optional<Tensor> peek(nb::handle value);

/// Shares the value's memory if it is contiguous, and makes the stream wait for whatever is still
/// writing it. Lists and numbers take the type `dtype`.
Tensor to_tensor(nb::handle given, std::optional<DType> dtype, const StreamOf& stream);

/// As `to_tensor`, but refuses what would need a copy.
Tensor share(nb::handle value, const StreamOf& stream, bool writes);

/// What gives results of the library that the `inputs` are, going by one on the GPU if any is.
std::function<nb::object(const Tensor&)> result_maker(std::span<const nb::object> inputs);

/// Any mapping as a dict. `role` is such as "input".
nb::dict as_dict(std::string_view role, nb::handle values);

/// Fails with the error that is being handled, as one about a value, if it may be that value's.
[[noreturn]] void blame(std::string_view role, std::string_view name);

NamedTensors convert_named(std::string_view role, nb::handle values,
                           const std::function<Tensor(nb::handle)>& convert);

}  // namespace offramp::python
