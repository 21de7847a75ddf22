"""Passes NumPy arrays and DLPack tensors in and out."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches NumPy the names of bfloat16 and the narrower types.
import numpy as np
from numpy.typing import NDArray

from offramp import _core

_DLPACK_CUDA = (2, 13)
_DLPACK_DEFAULT_STREAM = 1


def to_tensor(value: Any, dtype: str | None, stream: Callable[[], int]) -> _core.Tensor:
    """Shares the value's memory if it is contiguous. Lists and numbers take the type `dtype`."""
    if _is_foreign(value):
        if hasattr(value, "detach"):
            from offramp._torch import tensors

            value = tensors.dense(value, stream)
        elif not _is_contiguous(value):
            value = value.copy()
        return _from_dlpack(value, stream)
    array = np.asarray(value)
    if dtype is not None and not isinstance(value, np.ndarray | np.generic):
        array = _cast_literal(array, np.dtype(dtype))
    return _from_numpy(np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C"))


def share(value: Any, stream: Callable[[], int], *, writes: bool) -> _core.Tensor:
    """Shares the value's memory, and refuses what would need a copy."""
    if _is_foreign(value):
        return _from_dlpack(value.detach() if hasattr(value, "detach") else value, stream)
    if not isinstance(value, np.ndarray):
        raise _core.Error(f"it is a {type(value).__name__}, not an array")
    if not (value.flags.c_contiguous and value.dtype.isnative):
        raise _core.Error("it is not contiguous, or not in this machine's byte order")
    if writes and not value.flags.writeable:
        raise _core.Error("it is read-only")
    tensor = _from_numpy(value)
    if value.size > 0 and tensor.address != value.ctypes.data:
        raise _core.Error(f"NumPy does not pack {value.dtype}, so its memory cannot be shared")
    return tensor


def output_maker(inputs: Iterable[Any]) -> Callable[[_core.Tensor], Any]:
    """Outputs are of the library that the inputs are, going by one on the GPU if there is one."""
    foreign = sorted(filter(_is_foreign, inputs), key=_is_on_gpu, reverse=True)
    if not foreign:
        return to_numpy
    if hasattr(foreign[0], "__array_namespace__"):
        libraries = [foreign[0].__array_namespace__()]
    else:
        packages = [cls.__module__.split(".")[0] for cls in type(foreign[0]).__mro__]
        libraries = [sys.modules.get(package) for package in packages]
    for library in libraries:
        if hasattr(library, "from_dlpack"):
            return lambda tensor: library.from_dlpack(tensor.dlpack())
    return _core.Tensor.dlpack if _is_on_gpu(foreign[0]) else to_numpy


def to_numpy(tensor: _core.Tensor) -> NDArray[Any]:
    return tensor.bytes().view(tensor.dtype).reshape(tensor.shape)


def _is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _is_on_gpu(value: Any) -> bool:
    return value.__dlpack_device__()[0] in _DLPACK_CUDA


def _is_contiguous(value: Any) -> bool:
    return bool(getattr(getattr(value, "flags", None), "c_contiguous", True))


def _from_dlpack(value: Any, stream: Callable[[], int]) -> _core.Tensor:
    if not _is_on_gpu(value):
        return _core.Tensor.from_array(value.__dlpack__())
    # Its library makes our stream wait for whatever is still writing it.
    handle = stream() or _DLPACK_DEFAULT_STREAM
    if hasattr(value, "detach"):
        from offramp._torch import tensors

        return _core.Tensor.from_array(tensors.to_dlpack(value, handle))
    return _core.Tensor.from_array(value.__dlpack__(stream=handle))


def _from_numpy(array: NDArray[Any]) -> _core.Tensor:
    if array.dtype.hasobject or array.itemsize not in (1, 2, 4, 8):
        raise _core.Error(f"the element type {array.dtype} is not supported")
    return _core.Tensor.from_array(array.view(f"u{array.itemsize}"), array.dtype.name)


def _cast_literal(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Numbers may be rounded to a float type, but must fit an integer type exactly."""
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    return cast if "float" in dtype.name or np.array_equal(cast, array) else array
