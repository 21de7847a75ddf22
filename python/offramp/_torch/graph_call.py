"""Calls a program on the arguments of a graph of `torch.compile`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from offramp import _core
from offramp._program import Program
from offramp._torch.lifted import LiftedGraph, reordered
from offramp._torch.repacking import joined

Arguments = tuple[Any, ...]


class GraphInputs:
    """Where among those arguments the program's inputs are."""

    def __init__(
        self, program: Program, graph: LiftedGraph, next_values: Mapping[int, int]
    ) -> None:
        self._model, self._memory = program._model, program._memory
        positions = {name: index for index, name in graph.names.items()}
        examples = {index: graph.input_at(index) for index in graph.names}
        taken = [positions.pop(port.name) for port in program.inputs]
        row_major = {i for i, order in graph.orders.items() if order == sorted(order)}
        self._sources = [
            _core.Source(
                i,
                graph.orders.get(i),
                i in graph.weights,
                next_values.get(i) if i in row_major else None,
                graph.followers.get(i, []),
            )
            for i in taken
        ]
        self._leaders = list(
            {x.device: i for i, x in examples.items() if torch.is_tensor(x)}.values()
        )
        self._fixed = {index: examples[index] for index in positions.values()}
        # Dynamo guards that a dense tensor stays so, but not its offset in its storage.
        self._laid_out = [
            (name, index, graph.orders.get(index))
            for index, name in graph.names.items()
            if (layout := self._memory.layouts.get(name)) and not layout.admits_contiguous()
        ]

    def create_call(self) -> Callable[[Arguments], list[Any]]:
        """For one module's weights."""
        call = _core.GraphCall(self._model, self._sources, self._leaders, joined)
        if not self._fixed and not self._laid_out:
            return call
        return lambda args: call(self._checked(args))

    def _checked(self, args: Arguments) -> Arguments:
        for index, value in self._fixed.items():
            if args[index] != value:
                raise _core.Error(f"the size {args[index]} is not {value}, which the export fixed")
        self._memory.check({name: reordered(args[i], order) for name, i, order in self._laid_out})
        return args
