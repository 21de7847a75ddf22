"""Keeps the last views of a graph in PyTorch.

The code after a graph may rely on the strides of its results, and on what they alias. A program
gives only fresh row-major tensors, so it computes the head of the graph, each result with its axes
in the order in which they lie in PyTorch's memory, and PyTorch takes the views.
"""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp._arrays import as_complex
from offramp._torch.lifted import inverse
from offramp._torch.tensors import memory_order


class SplitGraph:
    def __init__(self, module: Any) -> None:
        graph = module.graph
        tail = _tail_of(graph)
        read = {operand for node in tail for operand in node.all_input_nodes}
        crossing = [x for x in graph.nodes if x in read - tail and x.op != "placeholder"]
        self.computes = bool(crossing)
        orders = [memory_order(x.meta["val"]) for x in crossing]
        self.head = torch.fx.GraphModule(module, _head(graph, crossing, orders))
        self._layouts = [
            (x.meta["val"].device, x.meta["val"].is_complex(), order and inverse(order))
            for x, order in zip(crossing, orders, strict=True)
        ]
        viewed = {i: x for i, x in enumerate(graph.find_nodes(op="placeholder")) if x in read}
        self._viewed = list(viewed)
        operands = Counter(
            x
            for node in tail
            for x in pytree.tree_leaves((node.args, node.kwargs))
            if isinstance(x, torch.fx.Node)
        )
        self._whole = {  # The results of `head` that are the graph's as they are.
            position: crossing.index(x)
            for position, x in enumerate(graph.output_node().args[0])
            if x in crossing and orders[crossing.index(x)] is None and operands[x] == 1
        }
        self._tail = torch.fx.GraphModule(module, _tail(graph, [*viewed.values(), *crossing], tail))

    def next_values(self, written: Sequence[int]) -> dict[int, int]:
        """Which result of `head` is the next value of each `written` argument that it may update
        in place. The graph itself gives those values first."""
        return {
            argument: self._whole[position]
            for position, argument in enumerate(written)
            if position in self._whole and argument not in self._viewed
        }

    def finish(self, args: Sequence[Any], results: Sequence[Any]) -> Any:
        """The whole graph's results, from its arguments and the results of `head`."""
        given = [args[index] for index in self._viewed]
        for result, (device, is_complex, axes) in zip(results, self._layouts, strict=True):
            x = as_complex(result.to(device)) if is_complex else result.to(device)
            if axes is not None:
                # Unlike `permute`, this leaves it no view of another tensor.
                x.as_strided_([x.shape[axis] for axis in axes], [x.stride(axis) for axis in axes])
            given.append(x)
        return self._tail.forward(*given)


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def _tail_of(graph: Any) -> set[Any]:
    """The output node, and the views, numbers and constants that lead straight to it."""
    tail = set()
    pending = [graph.output_node()]
    while pending:
        tail.add(node := pending.pop())
        for operand in node.all_input_nodes:
            if operand.op == "placeholder" or operand in tail:
                continue
            computes = isinstance(operand.meta.get("val"), torch.Tensor) and not _is_view(operand)
            if operand.op == "get_attr" or not computes:
                pending.append(operand)
    return tail


def _head(graph: Any, crossing: list[Any], orders: list[list[int] | None]) -> Any:
    head = torch.fx.Graph()
    copies: dict[Any, Any] = {}
    head.graph_copy(graph, copies)
    for node, order in zip(crossing, orders, strict=True):
        if order is not None:
            copies[node] = head.call_function(torch.ops.aten.permute.default, (copies[node], order))
            copies[node].meta.update(node.meta)
    head.output([copies[node] for node in crossing])
    # A weight or an input may come to be exported with other strides than it was traced with.
    for node in head.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    head.eliminate_dead_code()
    return head


def _tail(graph: Any, given: list[Any], members: set[Any]) -> Any:
    tail = torch.fx.Graph()
    copies = {node: tail.placeholder(f"given_{index}") for index, node in enumerate(given)}
    for node in graph.nodes:
        if node in members:
            copies[node] = tail.node_copy(node, copies.__getitem__)
    return tail
