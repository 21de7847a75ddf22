"""TorchScript, and the state in it that PyTorch's converter would lose."""

from collections.abc import Iterator
from typing import Any

import torch

from offramp import _core

_HINT = "\n  hint: keep state in a buffer, and write it in place"


def convert(script: Any, example: tuple[Any, ...]) -> Any:
    """As a module of PyTorch's operators. An assignment to a tensor becomes a `copy_` there."""
    from torch._export.converter import TS2EPConverter

    graph = script.inlined_graph
    for node, name in _changes(graph):
        if not _is_like_a_write(graph, node):
            raise _core.Error(f"the script keeps state in {name}, which cannot be exported{_HINT}")
    module = TS2EPConverter(script, example).convert().module()
    assigned = {name for _, name in _changes(graph)}
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        old, new = (x.meta["val"] for x in node.args[:2])
        name = f"self.{node.args[0].target}"
        if name in assigned and (old.dtype, str(old.shape)) != (new.dtype, str(new.shape)):
            raise _core.Error(f"the script gives {name} another shape or type{_HINT}")
    return module


def expect_no_state_within(model: Any) -> None:
    """An export runs the scripts in a module, and sees nothing of what they assign."""
    for path, part in model.named_modules():
        if isinstance(part, torch.jit.ScriptModule) and part._c._has_method("forward"):
            for _, name in _changes(part.inlined_graph):
                raise _core.Error(f'the script "{path}" keeps state in {name}{_HINT}')


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _attribute(node: Any) -> str:
    """The one that a `GetAttr` or a `SetAttr` names."""
    owner = node.inputsAt(0).node()
    return f"{_attribute(owner) if owner.kind() == 'prim::GetAttr' else 'self'}.{node.s('name')}"


def _schema(node: Any) -> Any:
    return torch._C.parse_schema(node.schema()) if node.schema() != "(no schema)" else None


def _writes(node: Any, position: int) -> bool:
    schema = _schema(node)
    return schema is not None and any(x.is_write for x in schema.arguments[position : position + 1])


def _is_tensor(value: Any) -> bool:
    return bool(value.type().kind() == "TensorType")


def _changes(graph: Any) -> Iterator[tuple[Any, str]]:
    """The nodes that assign to an attribute, or change a list or a dict that one holds."""
    for node in _nodes(graph):
        if node.kind() == "prim::SetAttr":
            yield node, _attribute(node)
        elif node.inputsSize() > 0 and not _is_tensor(node.inputsAt(0)) and _writes(node, 0):
            source = node.inputsAt(0).node()
            while source.kind() in ("aten::__getitem__", "prim::unchecked_cast"):
                source = source.inputsAt(0).node()
            if source.kind() == "prim::GetAttr":
                yield node, _attribute(source)


def _is_like_a_write(graph: Any, assignment: Any) -> bool:
    """Whether nothing can tell it from a `copy_`: neither the old tensor nor a view of it is used
    afterwards, and the new one is not written."""
    if assignment.kind() != "prim::SetAttr" or not _is_tensor(new := assignment.inputsAt(1)):
        return False
    reads = [
        node
        for node in _nodes(graph)
        if node.kind() == "prim::GetAttr" and _attribute(node) == _attribute(assignment)
    ]
    olds = [x.output() for x in reads if x.isBefore(assignment)]
    if not all(map(_is_tensor, olds)):
        return False
    if _schema(new.node()) and _writes(new.node(), 0) and new.node().inputsAt(0) in olds:
        return True  # As in `self.total += x`.
    news = [new, *(x.output() for x in reads if x.isAfter(assignment))]
    return not any(use.user.isAfter(assignment) for use in _uses(olds)) and not any(
        _writes(use.user, use.offset) and use.user.isAfter(assignment) for use in _uses(news)
    )


def _uses(values: list[Any]) -> Iterator[Any]:
    """Also those of what may be a view of them, or may hold them."""
    for value in values:
        for use in value.uses():
            yield use
            schema = _schema(use.user)
            if schema is None or any(x.alias_info for x in schema.returns):
                yield from _uses(list(use.user.outputs()))
