"""Finds NVIDIA's package, and gives it the one logger that it will ever have."""

import ctypes
import importlib
import importlib.util
from typing import Any, TypeVar

from offramp import _core

T = TypeVar("T")


def _import() -> Any:
    for name in ("tensorrt_rtx", "tensorrt"):
        if importlib.util.find_spec(name) is not None:
            return importlib.import_module(name)
    raise _core.Error("neither tensorrt_rtx nor tensorrt is installed")


trt = _import()
IS_RTX: bool = trt.__name__ == "tensorrt_rtx"
VERSION: str = trt.__version__

if not IS_RTX and tuple(map(int, VERSION.split(".")[:2])) < (10, 8):
    raise _core.Error(f"TensorRT {VERSION} is too old: 10.8 or later is needed")


class _Logger(trt.ILogger):  # type: ignore[misc, name-defined]
    def log(self, severity: Any, message: str) -> None:
        _core.receive_tensorrt_message(int(severity), message)


LOGGER = _Logger()
# TensorRT keeps a bare pointer to it, and may use that after the interpreter has cleared modules.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(LOGGER))


def checked(result: T, what: str) -> T:
    """TensorRT's calls fail by returning None or False, and say why through the logger."""
    if result is None or result is False:
        raise _core.Error(f"TensorRT cannot {what}: {_core.take_tensorrt_errors()}")
    return result


def created(kind: Any, what: str, *arguments: Any) -> Any:
    """A constructor that fails raises a TypeError, which lacks TensorRT's reason."""
    try:
        instance = kind(*arguments, LOGGER)
    except TypeError:
        instance = None
    return checked(instance, f"create {what}")


def to_list(dims: Any) -> list[int]:
    checked(dims.__len__() >= 0, "infer a shape")
    return list(dims)
