"""Calls a program on the arguments of a graph of `torch.compile`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from offramp import _core
from offramp._program import Program
from offramp._torch.lifted import LiftedGraph


class GraphCall:
    """Dynamo guards each weight's type, shape and strides, so a call need only learn its address.
    Sharing hundreds through DLPack would take longer than running a small model."""

    def __init__(self, program: Program, graph: LiftedGraph) -> None:
        self._program = program
        ports = {port.name for port in program.inputs}
        examples = {index: graph.input_at(index) for index in graph.names}
        self._fixed = {i: examples[i] for i, name in graph.names.items() if name not in ports}

        # One tensor of each device goes the usual way, which chooses the stream and the outputs.
        first = {x.device: i for i, x in reversed(examples.items()) if torch.is_tensor(x)}
        self._weights = [index for index in graph.orders if index not in first.values()]
        self._others = [
            (index, graph.names[index], graph.orders.get(index))
            for index in sorted(graph.names.keys() - {*self._weights, *self._fixed})
        ]
        described = [(graph.names[index], *_describe(examples[index])) for index in self._weights]

        # The modules of one class share a graph, and each has its own addresses.
        @functools.lru_cache(maxsize=128)
        def weights_at(addresses: tuple[int, ...]) -> list[tuple[str, _core.Tensor]]:
            return [
                (name, _core.Tensor.at(address, dtype, shape, on_gpu))
                for address, (name, dtype, shape, on_gpu) in zip(addresses, described, strict=True)
            ]

        self._weights_at = weights_at

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        for index, value in self._fixed.items():
            if args[index] != value:
                raise _core.Error(f"a number is {args[index]}, but the export fixed it at {value}")
        inputs = {
            name: args[index] if order is None else args[index].permute(order)
            for index, name, order in self._others
        }
        addresses = tuple(map(torch.Tensor.data_ptr, map(args.__getitem__, self._weights)))
        return list(self._program._run(inputs, self._weights_at(addresses)).values())


def _describe(tensor: Any) -> tuple[str, tuple[int, ...], bool]:
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.is_cuda
