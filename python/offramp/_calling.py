"""Reads how a program's source model is called: with nested, keyword and constant arguments."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from offramp import _arrays, _core
from offramp._core import Tree
from offramp._memory import Layout, MemoryRules, Weights
from offramp._sequences import SequenceCaller, arguments_of

_BUILTINS = {"builtins.tuple": tuple, "builtins.list": list}


@dataclass(frozen=True)
class Origin:
    """What a file cannot hold of a PyTorch model."""

    result: Callable[[Iterator[Tree]], Tree]  # From its leaves, and in the model's classes.
    weights: Weights
    merged: list[tuple[int, int]]  # Leaves of the arguments that the export took for one tensor.


def convention_of(
    model: _core.Model, origin: Origin | None
) -> tuple[_core.Convention, MemoryRules]:
    with _fields_of(model) as fields:
        if not fields or "stretchable" in fields:
            return _flat(model), MemoryRules((), {}, None, [])
        return _nested(fields, origin)


def with_sequences(caller: _core.Caller, model: _core.Model) -> _core.Caller | SequenceCaller:
    """`caller` itself, unless the model is ONNX's and has ports that are not plain tensors."""
    with _fields_of(model) as fields:
        if "stretchable" not in fields or not fields.keys() & {"inputs", "outputs"}:
            return caller
        inputs = arguments_of(fields.get("inputs"), model.inputs())
        outputs = arguments_of(fields.get("outputs"), model.outputs())
        return SequenceCaller(caller, model.inputs(), inputs, outputs)


@contextmanager
def _fields_of(model: _core.Model) -> Iterator[Any]:
    try:
        yield json.loads(model.convention() or "{}")
    except (
        AttributeError,
        LookupError,
        RecursionError,
        StopIteration,
        TypeError,
        ValueError,
    ) as error:
        raise _core.Error(f"the model's calling convention is damaged: {error!r}") from None


def _flat(model: _core.Model) -> _core.Convention:
    """For a model whose arguments are its inputs, and whose result is an output or a tuple."""
    names = [port.name for port in model.inputs()]
    outputs = [Tree.port(port.name) for port in model.outputs()]
    result = outputs[0] if len(outputs) == 1 else Tree.container("tuple", None, outputs, tuple)
    return _core.Convention(names, len(names), None, result, {})


def _nested(
    fields: Mapping[str, Any], origin: Origin | None
) -> tuple[_core.Convention, MemoryRules]:
    """For a PyTorch model. `fields` are what the importer's `Convention::describe` gives."""
    _protocol, arguments = json.loads(fields["in_spec"])
    _protocol, result = json.loads(fields["out_spec"])
    positional, keyword = (node["children_spec"] for node in arguments["children_spec"])
    known = fields["argument_names"] or []
    names = [known[i] if i < len(known) else f"args_{i}" for i in range(len(positional))]
    names += _keys_of(arguments["children_spec"][1]) or []
    inputs = (_leaf(x, is_written=x.get("name") in fields["mutated"]) for x in fields["inputs"])
    outputs = map(_leaf, fields["outputs"])
    convention = _core.Convention(
        names,
        len(positional),
        [_tree(node, inputs) for _, node in zip(names, positional + keyword, strict=True)],
        origin.result(outputs) if origin else _tree(result, outputs),
        fields["mutated"],
    )
    layouts = {name: Layout(**x) for name, x in fields.get("layouts", {}).items()}
    ports = [leaf.get("name", "") for leaf in fields["inputs"]]
    merged = [(ports[one], ports[other]) for one, other in origin.merged] if origin else []
    weights = origin.weights if origin else None
    identities = [(ports[x], ports[y], same) for x, y, same in fields.get("identities", ())]
    return convention, MemoryRules(fields["mutated"], layouts, weights, merged, identities)


def _leaf(leaf: Mapping[str, Any], is_written: bool = False) -> Tree:
    if leaf.get("complex"):
        return _complex_leaf(leaf["name"], is_written)
    if "name" in leaf:
        return Tree.port(leaf["name"], bool(leaf.get("number")))
    value = leaf["value"]
    # A dict stands for inf or nan.
    return Tree.constant(float(value["float"]) if isinstance(value, dict) else value)


def _complex_leaf(name: str, is_written: bool) -> Tree:
    """A complex tensor holds one port, which is its parts."""

    def to_parts(value: Any) -> list[Any] | None:
        if is_written and hasattr(value, "is_conj") and value.is_conj():
            raise _core.Error(f'the model writes input "{name}", which is a conjugated view')
        return [_arrays.as_reals(value)] if _arrays.is_complex(value) else None

    def from_parts(parts: list[Any]) -> Any:
        return _arrays.as_complex(parts[0])

    return Tree.container("complex tensor", None, [Tree.port(name)], from_parts, to_parts)


def _tree(node: Mapping[str, Any], leaves: Iterator[Tree]) -> Tree:
    """`node` is how PyTorch records the nesting."""
    if node["type"] is None:
        return next(leaves)
    children = [_tree(child, leaves) for child in node["children_spec"]]
    kind = _Container(node["type"], node["context"], _keys_of(node))
    is_dict = kind.name == "builtins.dict" and kind.keys is not None
    build = dict if is_dict else _BUILTINS.get(kind.name, kind.build)
    return Tree.container(kind.name, kind.keys, children, build, kind.open)


@dataclass
class _Container:
    """A class that is known only if, by the time of a call, it is registered with PyTorch."""

    name: str
    context: Any
    keys: list[Any] | None
    _accepted: object = None  # What the last value that fitted was of.

    def open(self, value: Any) -> Sequence[Any] | None:
        if "torch" not in sys.modules:
            return None
        from offramp._torch import trees

        if (opened := trees.flatten(value)) is None:
            return None
        children, context = opened
        kind = type(value), repr(context), len(children)
        if kind != self._accepted:
            if trees.stored_form(type(value), context, len(children)) != (self.name, self.context):
                return None
            self._accepted = kind
        return children

    def build(self, children: list[Any]) -> Any:
        if "torch" in sys.modules:
            from offramp._torch import trees

            if trees.is_registered(self.name, self.context):
                return trees.build(self.name, self.context, children)
        return tuple(children) if self.keys is None else dict(zip(self.keys, children, strict=True))


def _keys_of(node: Mapping[str, Any]) -> list[Any] | None:
    """A dict records its keys, as do the classes that are like one."""
    context = node["context"]
    if isinstance(context, dict):
        keys = context.get("dict_context")
    else:
        keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else None
    if not isinstance(keys, list) or len(keys) != len(node["children_spec"]):
        return None
    return keys if all(isinstance(key, str | int | float) for key in keys) else None
