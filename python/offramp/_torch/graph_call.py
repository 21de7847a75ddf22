"""Calls a program on the arguments of a graph of `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch

from offramp import _core
from offramp._program import Program
from offramp._torch.lifted import LiftedGraph

Shared = list[tuple[str, _core.Tensor]]


class GraphInputs:
    """Dynamo guards each weight's type, shape and strides, so a call need only learn its address.
    Sharing hundreds through DLPack would take longer than running a small model."""

    def __init__(self, program: Program, graph: LiftedGraph) -> None:
        ports = {port.name: port for port in program.inputs}
        examples = {index: graph.input_at(index) for index in graph.names}
        self._fixed = {i: examples[i] for i, name in graph.names.items() if name not in ports}

        # One tensor of each device goes the usual way, which chooses the stream and the outputs.
        first = {x.device: i for i, x in reversed(examples.items()) if torch.is_tensor(x)}
        # So does one whose offset in its storage matters, which Dynamo does not guard.
        is_checked = program._convention.memory.fixes_offset_of
        self._weights = [
            i for i in graph.orders if i not in first.values() and not is_checked(graph.names[i])
        ]
        self._descriptions = [
            (name, ports[name].dtype.name, tuple(x.shape), x.is_cuda)
            for name, x in ((graph.names[index], examples[index]) for index in self._weights)
        ]
        self._others = [
            (index, graph.names[index], graph.orders.get(index))
            for index in sorted(graph.names.keys() - {*self._weights, *self._fixed})
        ]

    def addresses(self, args: Sequence[Any]) -> list[int]:
        return list(map(torch.Tensor.data_ptr, map(args.__getitem__, self._weights)))

    def weights_at(self, addresses: Sequence[int]) -> Shared:
        return [
            (name, _core.Tensor.at(at, dtype, shape, on_gpu))
            for at, (name, dtype, shape, on_gpu) in zip(addresses, self._descriptions, strict=True)
        ]

    def others(self, args: Sequence[Any]) -> dict[str, Any]:
        for index, value in self._fixed.items():
            if args[index] != value:
                raise _core.Error(f"the size {args[index]} is not {value}, which the export fixed")
        return {
            name: args[index] if order is None else args[index].permute(order)
            for index, name, order in self._others
        }


class GraphCall:
    """For one module's weights. A CUDA graph holds their addresses, so it has its own executors."""

    def __init__(self, program: Program, inputs: GraphInputs) -> None:
        self._program = program
        self._inputs = inputs
        self._executors = program._model.create_pool()
        self._latest: tuple[list[int], Shared] = [], []

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        addresses = self._inputs.addresses(args)
        known, weights = self._latest
        if addresses != known:
            weights = self._inputs.weights_at(addresses)
            self._latest = addresses, weights
        return list(
            self._program._run(self._executors, self._inputs.others(args), weights).values()
        )
