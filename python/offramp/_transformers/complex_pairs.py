"""Traces the complex numbers of a rotary embedding as pairs of real tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_MOVES = frozenset({"contiguous", "expand", "reshape", "squeeze", "transpose", "unsqueeze", "view"})


@dataclass(frozen=True)
class _Pair:
    """Has only what turning vectors takes. Anything else fails the export."""

    real: Any
    imag: Any

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.view_as_real:
            return NotImplemented
        return torch.stack([args[0].real, args[0].imag], -1)

    def __mul__(self, other: Any) -> "_Pair":
        if not isinstance(other, _Pair):
            return self._map(lambda x: x * other)
        return _Pair(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> "_Pair":
        return self._map(lambda x: x[index])

    def to(self, device: torch.device) -> "_Pair":
        return self._map(lambda x: x.to(device=device))

    def __getattr__(self, name: str) -> Any:
        if name in ("device", "ndim", "shape"):
            return getattr(self.real, name)
        if name not in _MOVES:
            raise AttributeError(f"Offramp cannot trace {name} of a complex tensor")
        return lambda *args: self._map(lambda x: getattr(x, name)(*args))

    def _map(self, change: Callable[[Any], Any]) -> "_Pair":
        return _Pair(change(self.real), change(self.imag))


class ComplexAsPairs(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.view_as_complex:
            return _Pair(args[0][..., 0], args[0][..., 1])
        if func is torch.polar:
            length, angle = args
            return _Pair(length * angle.cos(), length * angle.sin())
        if _Pair in types:
            return _Pair.__torch_function__(func, types, args, kwargs)
        return func(*args, **(kwargs or {}))
