"""Brings requests of different lengths to one, and their outputs back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offramp._core import OptionError
from offramp._program import Port
from offramp.ray._signature import Signature, Tensors
from offramp.ray._sizes import evaluate, symbols_in

# Shares of an output's largest magnitude. Another shape may round its sums in another order.
_TOLERANCE = 2e-3
_NARROW_TOLERANCE = 5e-2


class Padding:
    """The length is the size that the mask has on the padded axis, wherever else it occurs.

    `axes` is that axis, or names one in each of several inputs whose sizes are called differently.
    """

    def __init__(
        self, signature: Signature, mask: str, axes: int | Mapping[str, int], mask_fill: float
    ) -> None:
        inputs = {port.name: port for port in signature.inputs}
        named = {mask: axes} if isinstance(axes, int) else {mask: 1, **axes}
        lengths = {_length_of(inputs, name, axis) for name, axis in named.items()}
        self._sources = {
            extent: (port.name, axis)
            for port in signature.inputs
            for axis, extent in enumerate(port.shape)
            if isinstance(extent, str) and extent.isidentifier()
        }
        self._padded = _extents_with(lengths, signature.inputs)
        self._trimmed = _extents_with(lengths, signature.outputs)
        for name, extents in self._padded.items():
            for extent in set(extents.values()) - lengths:
                raise OptionError(f'input "{name}" cannot be padded, since it has {extent} places')
        for name, extents in self._trimmed.items():
            for symbol in symbols_in(extents.values()) - self._sources.keys():
                raise OptionError(
                    f'output "{name}" cannot be trimmed, since it has {symbol} places'
                )
        self._mask, self._mask_fill = mask, _fill_for(inputs[mask], mask_fill)
        self._least = max(1, *(signature.sizes.get(name, [0])[0] for name in lengths))
        is_narrow = signature.precision != "fp32" or any(
            "float" in port.dtype.name and port.dtype.itemsize < 4
            for port in signature.inputs + signature.outputs
        )
        self._tolerance = _NARROW_TOLERANCE if is_narrow else _TOLERANCE

    def longest(self, request: Tensors) -> int:
        return max(self._lengths(request), default=0)

    def length(self, request: Tensors) -> int | None:
        """None unless the inputs agree on one that the program would take unpadded."""
        length, *others = self._lengths(request)
        return length if length >= self._least and not others else None

    def shape_at(self, length: int, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        axes = self._padded[name]
        return tuple(length if axis in axes else extent for axis, extent in enumerate(shape))

    def merge(self, requests: Sequence[Tensors], length: int) -> Tensors:
        merged = {}
        for name, first in requests[0].items():
            parts = [request[name] for request in requests]
            shape = sum(map(len, parts)), *self.shape_at(length, name, first.shape)[1:]
            merged[name] = np.full(shape, self._mask_fill if name == self._mask else 0, first.dtype)
            row = 0
            for part in parts:
                merged[name][row : row + len(part), *map(slice, part.shape[1:])] = part
                row += len(part)
        return merged

    def trim(self, outputs: Tensors, request: Tensors) -> Tensors:
        sizes = {size: request[name].shape[axis] for size, (name, axis) in self._sources.items()}

        def trimmed(x: NDArray[Any], extents: Mapping[int, str]) -> NDArray[Any]:
            ends = (evaluate(extents[n], sizes) if n in extents else None for n in range(x.ndim))
            return x[*map(slice, ends)]

        return {name: trimmed(x, self._trimmed[name]) for name, x in outputs.items()}

    def changed_output(self, padded: Tensors, alone: Tensors) -> str | None:
        """The name of one that differs by more than rounding accounts for."""
        for name, expected in alone.items():
            found, wanted = padded[name].astype(np.float64), expected.astype(np.float64)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            margin = 0 if expected.dtype.kind in "biu" else self._tolerance * scale
            if found.shape != wanted.shape or not np.allclose(found, wanted, 0, margin, True):
                return name
        return None

    def _lengths(self, request: Tensors) -> set[int]:
        return {x.shape[axis] for name, x in request.items() for axis in self._padded[name]}


def _length_of(inputs: Mapping[str, Port], name: str, axis: int) -> str:
    if name not in inputs:
        raise OptionError(f"the model has no input {name!r} to pad; its inputs are {list(inputs)}")
    shape = inputs[name].shape
    described = f'input "{name}" has shape {list(shape)}'
    if not isinstance(axis, int) or not 0 < abs(axis) < len(shape):
        raise OptionError(f"padded_axis is {axis!r}, but {described}, with the batch first")
    if not str(shape[axis]).isidentifier():
        raise OptionError(
            f"{described}, so it is not free to vary on axis {axis}\n"
            "  hint: export the model with a dynamic length"
        )
    return str(shape[axis])


def _extents_with(symbols: set[str], ports: Sequence[Port]) -> dict[str, dict[int, str]]:
    return {
        port.name: {n: str(x) for n, x in enumerate(port.shape) if symbols_in([x]) & symbols}
        for port in ports
    }


def _fill_for(mask: Port, fill: float) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        stored = np.array(fill, np.float64).astype(mask.dtype)
    if mask.dtype.kind in "biu" and stored != fill:
        raise OptionError(f'mask_fill is {fill}, but "{mask.name}" is of {mask.dtype}')
    return stored
