"""What the extension asks about a value that it cannot share as it is."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def dense(value: Any, dtype: str | None) -> NDArray[Any]:
    """A contiguous array in this machine's byte order. Lists and numbers take the type `dtype`."""
    array = np.asarray(value)
    if dtype is not None and not isinstance(value, np.ndarray | np.generic):
        array = _cast_literal(array, np.dtype(dtype))
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def is_complex(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "is_complex", False) is True or getattr(dtype, "kind", None) == "c"


def as_reals(value: Any) -> Any:
    """A complex array with one more axis, for its two parts. Anything else stays as it is."""
    if not is_complex(value):
        return value
    if _is_pytorch(value):
        return sys.modules["torch"].view_as_real(value.resolve_conj())
    return value[..., None].view(value.real.dtype)


def as_complex(pairs: Any) -> Any:
    if _is_pytorch(pairs):
        return sys.modules["torch"].view_as_complex(pairs).detach()
    # Only PyTorch has complex numbers of 32 bits.
    wide = pairs.astype(np.float32) if pairs.dtype == np.float16 else pairs
    return wide.view(np.result_type(wide.dtype, np.complex64))[..., 0]


def importer_of(value: Any) -> Callable[[Any], Any] | None:
    """The `from_dlpack` of the library that `value` is of, if that has one."""
    return _function_for(value, "from_dlpack")


def joined(arrays: Sequence[Any]) -> Any:
    """The elements of each in turn, as a vector of the first one's library and on its device."""
    concatenate = _function_for(arrays[0], "concatenate") or np.concatenate
    return concatenate([array.reshape(-1) for array in arrays])


def _function_for(value: Any, name: str) -> Callable[[Any], Any] | None:
    if hasattr(value, "__array_namespace__"):
        libraries = [value.__array_namespace__()]
    else:
        libraries = [sys.modules.get(cls.__module__.split(".")[0]) for cls in type(value).__mro__]
    return next((getattr(x, name) for x in libraries if hasattr(x, name)), None)


def _is_pytorch(value: Any) -> bool:
    return "torch" in sys.modules and sys.modules["torch"].is_tensor(value)


def _cast_literal(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Numbers may be rounded to a float type, but must fit an integer type exactly."""
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    return cast if "float" in dtype.name or np.array_equal(cast, array) else array
