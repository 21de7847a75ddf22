"""A context's state, by name."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offramp import _core


class _UnknownState(_core.Error, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class State(Mapping[str, NDArray[Any]]):
    """The tensors that a model keeps from call to call, as one context has them.

    Reading one gives a copy, as a NumPy array, once the context's calls are done. Assigning copies
    an array or a tensor of the same shape and type, from the host or the GPU.
    """

    def __init__(
        self, executor: _core.Executor, exclusive: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._executor = executor
        self._exclusive = exclusive
        with exclusive():
            self._ports = {port.name: port for port in executor.states()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._exclusive():
            return self._executor.read_state(self._port(name).name)

    def __setitem__(self, name: str, value: Any) -> None:
        with self._exclusive():
            self._executor.write_state(self._port(name), value)

    def __contains__(self, name: object) -> bool:
        return name in self._ports

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __repr__(self) -> str:
        types = (f"{name!r}: {port.dtype}{port.shape}" for name, port in self._ports.items())
        return f"State({', '.join(types)})"

    def update(self, values: Mapping[str, Any]) -> None:
        """Assigns each in turn."""
        for name, value in values.items():
            self[name] = value

    def _port(self, name: str) -> _core.Port:
        if name not in self._ports:
            known = ", ".join(f'"{other}"' for other in self) or "none"
            raise _UnknownState(f'the model has no state "{name}"; its states are {known}')
        return self._ports[name]


def row_numbers(rows: Iterable[int]) -> list[int]:
    """Refuses a mask, whose values would pass for the rows 0 and 1."""
    refusal = _core.Error(f"rows must be a list of row numbers, but is {rows!r}")
    try:
        listed = list(rows.tolist() if hasattr(rows, "tolist") else rows)
        numbers = [np.int64(operator.index(row)).item() for row in listed]
    except (TypeError, OverflowError):
        raise refusal from None
    if any(isinstance(row, bool) for row in listed):
        raise refusal
    return numbers
