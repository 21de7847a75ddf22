"""Keeps the last views of a graph in PyTorch.

The code after a graph may rely on the strides of its results, and on what they alias. A program
gives only fresh dense tensors, so it computes the head of the graph, and PyTorch takes the views.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch


class SplitGraph:
    def __init__(self, module: Any) -> None:
        graph = module.graph
        tail = _tail_of(graph)
        read = {operand for node in tail for operand in node.all_input_nodes}
        crossing = [x for x in graph.nodes if x in read - tail and x.op != "placeholder"]
        self.computes = bool(crossing)
        self.head = torch.fx.GraphModule(module, _head(graph, crossing))
        self._tail = torch.fx.GraphModule(module, _tail(graph, crossing, tail))
        self._layouts = [(x.meta["val"].device, _memory_order(x.meta["val"])) for x in crossing]

    def finish(self, args: Sequence[Any], results: Sequence[Any]) -> Any:
        """The whole graph's results, from its arguments and the results of `head`."""
        arranged = []
        for result, (device, order) in zip(results, self._layouts, strict=True):
            if order is None:
                arranged.append(result.to(device))
            else:
                target = torch.empty_permuted(
                    result.shape, order, dtype=result.dtype, device=device
                )
                arranged.append(target.copy_(result))
        return self._tail(*args, *arranged)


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


def _head(graph: Any, crossing: list[Any]) -> Any:
    head = torch.fx.Graph()
    copies: dict[Any, Any] = {}
    head.graph_copy(graph, copies)
    head.output([copies[node] for node in crossing])
    # A weight or an input may come to be exported with other strides than it was traced with.
    for node in head.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    head.eliminate_dead_code()
    return head


def _tail(graph: Any, crossing: list[Any], members: set[Any]) -> Any:
    tail = torch.fx.Graph()
    given = [*graph.find_nodes(op="placeholder"), *crossing]
    copies = {node: tail.placeholder(f"given_{index}") for index, node in enumerate(given)}
    for node in graph.nodes:
        if node in members:
            copies[node] = tail.node_copy(node, copies.__getitem__)
    return tail


def _memory_order(example: Any) -> list[int] | None:
    """Its axes from the outermost in, or None if that is their own order."""

    def hint(size: Any) -> int:
        # A size that depends on data has no hint. Comparing symbolic sizes would add guards.
        if not isinstance(size, torch.SymInt):
            return int(size)
        expression = size.node.expr
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 64)))

    order = sorted(range(example.dim()), key=lambda axis: -hint(example.stride(axis)))
    significant = [axis for axis in order if hint(example.shape[axis]) != 1]
    return None if significant == sorted(significant) else order
