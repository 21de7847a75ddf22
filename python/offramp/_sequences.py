"""Calls an ONNX model with lists for its sequences, and None for its empty optionals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offramp import _arrays, _core


@dataclass(frozen=True)
class Argument:
    """A model's input or output, as src/import/onnx/convention.h describes it."""

    name: str
    is_sequence: bool = False
    is_optional: bool = False
    has_any_rank: bool = False
    sizes: Sequence[str] = ()

    @property
    def is_packed(self) -> bool:
        return self.is_sequence or self.has_any_rank

    @property
    def port(self) -> str:
        """The tensor that holds its elements."""
        return f"{self.name}.elements" if self.is_packed else self.name

    def pack(self, tensors: Any, dtype: str) -> dict[str, Any]:
        if not isinstance(tensors, list | tuple):
            raise _core.Error(
                f'input "{self.name}" is a {type(tensors).__name__}, but must be a list of tensors'
            )
        arrays = [x if hasattr(x, "shape") else _arrays.dense(x, dtype) for x in tensors]
        for index, array in enumerate(arrays):
            self._check(index, array, dtype)
        width = max((len(x.shape) for x in arrays), default=0) if self._is_open else len(self.sizes)
        shapes = np.full((len(arrays), width), -1, np.int64)
        for row, array in zip(shapes, arrays, strict=True):
            row[: len(array.shape)] = array.shape
        elements = _arrays.joined(arrays) if arrays else np.empty(0, dtype)
        return {self.port: elements, f"{self.name}.shapes": shapes}

    def unpack(self, outputs: Mapping[str, Any]) -> Any:
        if self.is_optional and not outputs[f"{self.name}.present"]:
            return None
        if not self.is_packed:
            return outputs[self.name]
        tensors = list(_slices(outputs[self.port], outputs[f"{self.name}.shapes"].tolist()))
        return tensors if self.is_sequence else tensors[0]

    @property
    def _is_open(self) -> bool:
        return "..." in self.sizes

    def _check(self, index: int, array: Any, dtype: str) -> None:
        which = f'tensor {index} of input "{self.name}"'
        if (held := str(getattr(array.dtype, "name", array.dtype)).split(".")[-1]) != dtype:
            raise _core.Error(f"{which} holds {held}, but the model takes {dtype}")
        fits = len(array.shape) == len(self.sizes) and all(
            size in ("?", str(extent)) for size, extent in zip(self.sizes, array.shape, strict=True)
        )
        if not fits and not self._is_open:
            raise _core.Error(
                f"{which} has shape {list(array.shape)}, "
                f"but the model takes [{', '.join(self.sizes)}]"
            )


def arguments_of(listed: Sequence[Any] | None, ports: Sequence[_core.Port]) -> list[Argument]:
    """`listed` is from the calling convention, which leaves out a list of plain tensors."""
    return [Argument(**x) for x in listed] if listed else [Argument(x.name) for x in ports]


class SequenceCaller:
    """Stands in for the `Caller` of a program whose inputs or outputs are not all plain tensors."""

    def __init__(
        self,
        caller: _core.Caller,
        ports: Sequence[_core.Port],
        inputs: Sequence[Argument],
        outputs: Sequence[Argument],
    ) -> None:
        self._caller = caller
        self._dtypes = {port.name: port.dtype for port in ports}
        self.inputs = {argument.name: argument for argument in inputs}
        self.outputs = outputs
        self.bind = caller.bind

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        if len(args) > len(self.inputs):
            raise _core.Error(
                f"{len(args)} inputs are given by position, but the model's are {list(self.inputs)}"
            )
        positional = dict(zip(self.inputs, args, strict=False))
        for name in positional.keys() & kwargs.keys():
            raise _core.Error(f'input "{name}" is given twice')
        outputs = self.run(positional | kwargs)
        results = tuple(outputs[argument.name] for argument in self.outputs)
        return results[0] if len(results) == 1 else results

    def run(
        self, inputs: Mapping[str, Any], context: _core.Executor | None = None
    ) -> dict[str, Any]:
        outputs = self._caller.run(self._packed(inputs), context)
        return {argument.name: argument.unpack(outputs) for argument in self.outputs}

    def _packed(self, inputs: Any) -> Any:
        if not isinstance(inputs, Mapping):
            return inputs
        for name, argument in self.inputs.items():
            if not argument.is_optional and name not in inputs and argument.port not in inputs:
                raise _core.Error(
                    f'input "{name}" is missing; the model\'s inputs are {list(self.inputs)}'
                )
        tensors: dict[str, Any] = {}
        for name, value in inputs.items():
            argument = self.inputs.get(name, Argument(name))
            if value is None and argument.is_optional:
                continue
            is_list = argument.is_sequence
            tensors |= (
                argument.pack(value, self._dtypes[argument.port]) if is_list else {name: value}
            )
        return tensors


def _slices(elements: Any, shapes: Sequence[Sequence[int]]) -> Iterator[Any]:
    start = 0
    for row in shapes:
        shape = tuple(extent for extent in row if extent >= 0)
        end = start + math.prod(shape)
        yield elements[start:end].reshape(shape)
        start = end
