"""The containers that are registered with PyTorch, such as a model's own output class."""

import json
from collections.abc import Sequence
from typing import Any

from torch.utils import _pytree as pytree

_NAMED_TUPLE = "collections.namedtuple"


def is_registered(name: str, context: Any) -> bool:
    return (context if name == _NAMED_TUPLE else name) in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE


def build(name: str, context: Any, children: list[Any]) -> Any:
    kind = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
    read = pytree.SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context or json.loads
    return pytree.SUPPORTED_NODES[kind].unflatten_fn(children, read(context))


def children_of(value: Any, name: str | None, context: Any) -> Sequence[Any] | None:
    """None unless `value` is the container that `storable` would record so."""
    if type(value) not in pytree.SUPPORTED_NODES:
        return None
    children, own_context = pytree.SUPPORTED_NODES[type(value)].flatten_fn(value)
    spec = _storable_node(type(value), own_context, [pytree.tree_structure(0)] * len(children))
    _protocol, stored = json.loads(pytree.treespec_dumps(spec))
    return list(children) if (stored["type"], stored["context"]) == (name, context) else None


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
