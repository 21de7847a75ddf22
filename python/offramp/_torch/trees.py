"""The containers that are registered with PyTorch, such as a model's own output class."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from offramp._core import Tree

_NAMED_TUPLE = "collections.namedtuple"


def is_registered(name: str, context: Any) -> bool:
    return (context if name == _NAMED_TUPLE else name) in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE


def build(name: str, context: Any, children: list[Any]) -> Any:
    kind = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
    read = pytree.SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context or json.loads
    return pytree.SUPPORTED_NODES[kind].unflatten_fn(children, read(context))


def flatten(value: Any) -> tuple[Sequence[Any], Any] | None:
    """Its children and its context, unless it is no container."""
    node = pytree.SUPPORTED_NODES.get(type(value))
    if node is None:
        return None
    children, context = node.flatten_fn(value)
    return list(children), context


def stored_form(kind: Any, context: Any, count: int) -> tuple[str, Any]:
    """The name and the context that `storable` would record of a container."""
    spec = _storable_node(kind, context, [pytree.tree_structure(0)] * count)
    _protocol, stored = json.loads(pytree.treespec_dumps(spec))
    return stored["type"], stored["context"]


def result_tree(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    children = [result_tree(child, leaves) for child in spec.children()]
    if spec.type in (tuple, list, dict):
        return Tree.container(spec.type.__name__, spec.context, children, spec.type)
    unflatten = pytree.SUPPORTED_NODES[spec.type].unflatten_fn
    return Tree.container(str(spec.type), None, children, lambda x: unflatten(x, spec.context))


def storable(spec: Any) -> Any:
    """`spec`, with a tuple for each container that has no name to be stored under."""
    if spec.is_leaf():
        return spec
    return _storable_node(spec.type, spec.context, [storable(child) for child in spec.children()])


def _storable_node(kind: Any, context: Any, children: list[Any]) -> Any:
    spec = pytree.TreeSpec(kind, context, children)
    try:
        pytree.treespec_dumps(spec)
    except (NotImplementedError, TypeError):
        return pytree.TreeSpec(tuple, None, children)
    return spec
