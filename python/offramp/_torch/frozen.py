"""Exports a graph of `torch.compile`, which takes its weights and its sizes as arguments."""

import re
from collections.abc import Sequence, Set
from typing import Any

import torch

from offramp._torch.capture import capture

_ORIGIN = "offramp_origin"


class FrozenGraph:
    """The weights at the positions `frozen` become constants, and a size that is some tensor's
    extent is read from that tensor. The arguments that remain are those at `positions`."""

    def __init__(self, graph_module: Any, args: Sequence[Any], frozen: Set[int]) -> None:
        self._graph_module = graph_module
        self._args = args
        nodes = graph_module.graph.find_nodes(op="placeholder")
        self._examples = examples = [node.meta.get("val") for node in nodes]
        used = [index for index, node in enumerate(nodes) if node.users]

        # Dynamo has guarded the value of any number that is not symbolic.
        self._constants = [
            index
            for index in used
            if index in frozen or not isinstance(examples[index], torch.Tensor | torch.SymInt)
        ]
        carriers = {
            extent.node.expr: (index, axis)
            for index, example in reversed(list(enumerate(examples)))
            if isinstance(example, torch.Tensor) and index not in frozen
            for axis, extent in enumerate(example.shape)
            if isinstance(extent, torch.SymInt)
        }
        self._extents = {
            index: carriers[examples[index].node.expr]
            for index in used
            if isinstance(examples[index], torch.SymInt) and examples[index].node.expr in carriers
        }
        needed = {*used, *(index for index, _ in self._extents.values())}
        self.positions = sorted(needed - {*self._constants, *self._extents})

    def export(self) -> Any:
        nodes = list(self._graph_module.graph.nodes)
        # Exporting gives each node the source of this wrapper, but keeps its custom entries.
        for index, node in enumerate(nodes):
            node.meta["custom"] = {_ORIGIN: index}
        program = capture(
            self._module(),
            [self._args[index] for index in self.positions],
            (tuple(_dynamic_shape(self._examples[index]) for index in self.positions),),
        )
        for node in program.graph.nodes:
            origin = node.meta.pop("custom", {}).get(_ORIGIN)
            if origin is not None and node.op == "call_function":
                _copy_source(nodes[origin].meta, node.meta)
        return program

    def _module(self) -> Any:
        module = torch.nn.Module()
        for index in self._constants:
            if isinstance(self._args[index], torch.Tensor):
                module.register_buffer(f"weight_{index}", self._args[index].detach())

        def forward(*inputs: Any) -> Any:
            args = {i: getattr(module, f"weight_{i}", self._args[i]) for i in self._constants}
            args.update(zip(self.positions, inputs, strict=True))
            args.update(
                {i: args[source].shape[axis] for i, (source, axis) in self._extents.items()}
            )
            with torch.fx.traceback.preserve_node_meta():
                interpreter = torch.fx.Interpreter(self._graph_module)
                return interpreter.run(*map(args.get, range(len(self._args))))

        module.forward = forward
        return module


def _dynamic_shape(example: Any) -> Any:
    if isinstance(example, torch.SymInt):
        return torch.export.Dim.AUTO
    extents = enumerate(example.shape)
    return {axis: torch.export.Dim.AUTO for axis, x in extents if isinstance(x, torch.SymInt)}


def _copy_source(origin: dict[str, Any], meta: dict[str, Any]) -> None:
    meta["stack_trace"] = origin.get("stack_trace") or ""
    for key, (expression, kind) in (origin.get("nn_module_stack") or {}).items():
        # Such as "L['self'].layers._modules['0']", whose first two words are the model.
        path = [word for word in re.findall(r"\w+", expression)[2:] if word != "_modules"]
        meta["nn_module_stack"] = meta.get("nn_module_stack", {}) | {
            key: (".".join(path), getattr(kind, "__qualname__", str(kind)))
        }
