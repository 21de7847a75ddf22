"""Makes one product of those that multiply one tensor by several weights, which are inputs.

It is what the pass `merge_products` does for constants. The first weight's placeholder comes to
stand for them all, so the caller must give the graph their rows as one tensor.
"""

from collections import defaultdict
from collections.abc import Set
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher

aten = torch.ops.aten

# Every part of a joined row must start where tensor cores can load from.
_ALIGNMENT = 8

_SAME_ELEMENTS = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)


class Layer(NamedTuple):
    """A product by the transpose of a weight."""

    node: Any
    operand: Any
    weight: Any
    bias: Any


def join_products(graph: Any, weights: Set[Any]) -> dict[Any, list[Any]]:
    """Of the placeholders, only `weights` are joined. Gives the parts of each that has grown."""
    families = defaultdict(list)
    writes = 0
    for node in graph.nodes:
        writes += isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        if (layer := layer_of(node)) and _can_join(layer, weights):
            matrix = layer.weight.meta["val"]
            kind = node.target, layer.bias is None, matrix.dtype, matrix.shape[1]
            families[_rows_of(layer), writes, kind].append(layer)
    parts: dict[Any, list[Any]] = {}
    for layers in families.values():
        if len(layers) > 1:
            parts |= _join(graph, layers)
    return parts


def layer_of(node: Any) -> Layer | None:
    """As an export spells it, or as AOTAutograd does."""
    if node.kwargs:
        return None
    if node.target is aten.linear.default:
        return Layer(node, *(*node.args, None)[:3])
    if node.target not in (aten.mm.default, aten.addmm.default):
        return None
    *bias, operand, matrix = node.args
    if matrix.target is not aten.t.default or len(matrix.users) > 1:
        return None
    return Layer(node, operand, matrix.args[0], bias[0] if bias else None)


def add_call(graph: Any, like: Any, target: Any, *args: Any) -> Any:
    """A node that has the source of `like`."""
    node = graph.call_function(target, args)
    with enable_python_dispatcher():
        example = target(*torch.fx.node.map_arg(args, lambda x: x.meta["val"]))
    node.meta = like.meta | {"val": example}
    return node


def grow(placeholder: Any, rows: int) -> None:
    example = placeholder.meta["val"]
    placeholder.meta["val"] = example.new_empty(rows, *example.shape[1:])


def take_columns(graph: Any, node: Any, product: Any, start: int, count: int) -> None:
    """Has `node` copy its result out of a wider product."""
    with graph.inserting_before(node):
        columns = add_call(graph, node, aten.slice.Tensor, product, -1, start, start + count)
    node.target, node.args = aten.clone.default, (columns,)
    node.kwargs = {"memory_format": torch.contiguous_format}


def _can_join(layer: Layer, weights: Set[Any]) -> bool:
    def is_free(placeholder: Any, rank: int) -> bool:
        if placeholder not in weights or len(placeholder.users) > 1:
            return False
        example = placeholder.meta["val"]
        is_fixed = all(isinstance(extent, int) and extent > 0 for extent in example.shape)
        is_plain = example.is_floating_point() and example.dim() == rank and is_fixed
        return is_plain and example.is_contiguous() and len(example) % _ALIGNMENT == 0

    return is_free(layer.weight, 2) and (layer.bias is None or is_free(layer.bias, 1))


def _rows_of(layer: Layer) -> Any:
    """Each product of matrices has flattened its operand for itself."""
    x = layer.operand
    while layer.node.target is not aten.linear.default and (
        x.target in _SAME_ELEMENTS or x.target is aten.clone.default
    ):
        x = x.args[0]
    return x


def _join(graph: Any, layers: list[Layer]) -> dict[Any, list[Any]]:
    first = layers[0]
    widths = [len(layer.weight.meta["val"]) for layer in layers]
    parts = {first.weight: [layer.weight for layer in layers]}
    if first.bias is not None:
        parts[first.bias] = [layer.bias for layer in layers]
    for placeholder in parts:
        grow(placeholder, sum(widths))
    with graph.inserting_before(first.node):
        product = add_call(graph, first.node, aten.linear.default, first.operand, *parts)
    for index, layer in enumerate(layers):
        operands = layer.node.all_input_nodes
        take_columns(graph, layer.node, product, sum(widths[:index]), widths[index])
        for transpose in operands:
            if transpose.target is aten.t.default and not transpose.users:
                graph.erase_node(transpose)
    return parts
