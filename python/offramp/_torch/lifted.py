"""Exports a graph of `torch.compile`, which takes its weights and its sizes as arguments."""

import inspect
import re
from collections.abc import Sequence, Set
from typing import Any

import torch

from offramp._report import Work
from offramp._torch.capture import capture_graph
from offramp._torch.joining import join_products
from offramp._torch.repacking import can_move, joined

_ORIGIN = "offramp_origin"
# An input of this name is where a call's random numbers come from.
RANDOM_KEY = "offramp_random_key"
# So begin the names of weights that a call only reads, as src/ir/lent.h has it.
LENT = "offramp_weight"
# PyTorch's own kernels guard that a size fits their indices, which says nothing of the calls.
_NO_BOUND = 1 << 16


class LiftedGraph:
    """Of the arguments at the positions `weights`, those in `frozen` become constants. A size that
    is some tensor's extent is read from that tensor. The arguments that remain are the inputs of
    the export: `names` has the name of each by its position, with the weights last.

    An input is row-major, so a weight that lies otherwise is given with its axes reordered, and if
    `reorders_all` then any other tensor too. `orders` has the order of each that can be read so.

    If it `joins`, some of the `lent` weights become the rows of one input, for which they are
    repacked. `followers` has the positions of the others by that of the first.
    """

    def __init__(
        self,
        graph_module: Any,
        args: Sequence[Any],
        weights: Set[int],
        frozen: Set[int],
        *,
        lent: Set[int],
        reorders_all: bool,
        joins: bool,
    ) -> None:
        self.weights = weights
        self.followers: dict[int, list[int]] = {}
        if joins:
            graph_module, args = self._joined(graph_module, args, lent)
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
        positions = sorted(needed - {*self._constants, *self._extents})
        positions.sort(key=weights.__contains__)
        self.names = {
            index: f"{LENT if index in lent else 'inputs'}_{number}"
            for number, index in enumerate(positions)
        }
        if nodes and nodes[-1].name == RANDOM_KEY:
            self.names = {len(nodes) - 1: RANDOM_KEY, **self.names}
        self.orders = {
            index: _dense_order(x) if reorders_all or index in weights else list(range(x.dim()))
            for index in self.names
            if torch.is_tensor(x := args[index]) and x.layout == torch.strided and not x.is_neg()
        }

    def _joined(self, module: Any, args: Sequence[Any], lent: Set[int]) -> tuple[Any, list[Any]]:
        graph, given = torch.fx.Graph(), list(args)
        graph.output(graph.graph_copy(module.graph, {}))
        positions = {x: index for index, x in enumerate(graph.find_nodes(op="placeholder"))}
        movable = {x for x, index in positions.items() if index in lent and can_move(args[index])}
        for parts in join_products(graph, movable).values():
            first, *self.followers[positions[parts[0]]] = (positions[x] for x in parts)
            given[first] = joined([args[positions[x]] for x in parts])
        return torch.fx.GraphModule(module, graph), given

    def input_at(self, index: int) -> Any:
        """The first call's argument, as the export takes it."""
        return reordered(self._args[index], self.orders.get(index))

    def export(self) -> Any:
        nodes = list(self._graph_module.graph.nodes)
        # Exporting gives each node the source of this wrapper, but keeps its custom entries.
        for index, node in enumerate(nodes):
            node.meta["custom"] = {_ORIGIN: index}
        module = self._module()
        shapes = [_dynamic_shape(self._examples[i], self.orders.get(i)) for i in self.names]
        program = capture_graph(
            module,
            [self.input_at(index) for index in self.names],
            inspect.signature(module.forward).bind(*shapes).arguments,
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
            args.update(zip(self.names, inputs, strict=True))
            for index, order in self.orders.items():
                args[index] = reordered(args[index], inverse(order))
            args.update(
                {i: args[source].shape[axis] for i, (source, axis) in self._extents.items()}
            )
            with torch.fx.traceback.preserve_node_meta():
                interpreter = torch.fx.Interpreter(self._graph_module)
                return interpreter.run(*map(args.get, range(len(self._args))))

        named = [
            inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in self.names.values()
        ]
        forward.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        module.forward = forward
        return module


def work_of(graph_module: Any) -> list[Work]:
    calls = (x for x in graph_module.graph.nodes if x.op == "call_function")
    return [Work(x.name, str(x.target)) for x in calls] or [Work("a graph", "python")]


def reordered(value: Any, order: list[int] | None) -> Any:
    return value if order is None or order == sorted(order) else value.permute(order)


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _dense_order(tensor: Any) -> list[int]:
    """The order of its axes in which it is row-major, or their own if there is none."""
    own = list(range(tensor.dim()))
    order = sorted(own, key=lambda axis: -tensor.stride(axis))
    return order if not tensor.is_contiguous() and tensor.permute(order).is_contiguous() else own


def _dynamic_shape(example: Any, order: list[int] | None) -> Any:
    if isinstance(example, torch.SymInt):
        return torch.export.Dim.AUTO
    extents = enumerate(example.shape if order is None else (example.shape[x] for x in order))
    return {axis: _dynamic_size(x) for axis, x in extents if isinstance(x, torch.SymInt)}


def _dynamic_size(extent: Any) -> Any:
    """With the bound that Dynamo guards, as after `mark_dynamic`, so that it is prepared for."""
    most = extent.node.shape_env.bound_sympy(extent.node.expr).upper
    return torch.export.Dim.AUTO(max=int(most)) if most < _NO_BOUND else torch.export.Dim.AUTO


def _copy_source(origin: dict[str, Any], meta: dict[str, Any]) -> None:
    meta["stack_trace"] = origin.get("stack_trace") or ""
    for key, (expression, kind) in (origin.get("nn_module_stack") or {}).items():
        # Such as "L['self'].layers._modules['0']", whose first two words are the model.
        path = [word for word in re.findall(r"\w+", expression)[2:] if word != "_modules"]
        meta["nn_module_stack"] = meta.get("nn_module_stack", {}) | {
            key: (".".join(path), getattr(kind, "__qualname__", str(kind)))
        }
