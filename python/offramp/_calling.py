"""Calls a program as its source model is called: with nested, keyword and constant arguments."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offramp import _core
from offramp._memory import Layout, MemoryRules, Weights

_SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list}


@dataclass(frozen=True)
class Origin:
    """What a file cannot hold of a PyTorch model."""

    rebuild: Callable[[list[Any]], Any]  # The result, from its leaves and in the model's classes.
    weights: Weights
    merged: list[tuple[int, int]]  # Leaves of the arguments that the export took for one tensor.


@dataclass(frozen=True)
class Tree:
    """How values nest, as PyTorch records it. A leaf has no type."""

    type: str | None
    context: Any
    children: tuple["Tree", ...]
    keys: list[Any] | None

    @staticmethod
    def parse(text: str) -> "Tree":
        _protocol, root = json.loads(text)
        return Tree._from_json(root)

    @staticmethod
    def _from_json(node: Mapping[str, Any]) -> "Tree":
        children = tuple(map(Tree._from_json, node["children_spec"]))
        keys = _keys_in(node["context"], len(children))
        return Tree(node["type"], node["context"], children, keys)

    def leaves(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if self.type is None:
            yield path, value
            return
        labels = range(len(self.children)) if self.keys is None else self.keys
        for tree, label, child in zip(self.children, labels, self._open(value, path), strict=True):
            yield from tree.leaves(child, f"{path}[{label!r}]")

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        children = [child.build(leaves) for child in self.children]
        if self.type in _SEQUENCES:
            return _SEQUENCES[self.type](children)
        if "torch" in sys.modules:
            from offramp._torch import trees

            if trees.is_registered(self.type, self.context):
                return trees.build(self.type, self.context, children)
        return tuple(children) if self.keys is None else dict(zip(self.keys, children, strict=True))

    def _open(self, value: Any, path: str) -> Sequence[Any]:
        if self.keys is not None and isinstance(value, Mapping):
            if set(value) != set(self.keys):
                raise _core.Error(f"{path} has the keys {list(value)}, but must have {self.keys}")
            return [value[key] for key in self.keys]
        children: Sequence[Any] | None = None
        if self.keys is None and isinstance(value, tuple | list):
            children = value
        elif "torch" in sys.modules:
            from offramp._torch import trees

            children = trees.children_of(value, self.type, self.context)
        if children is None:
            raise _core.Error(f"{path} is a {type(value).__name__}, but must be a {self.type}")
        if len(children) != len(self.children):
            raise _core.Error(
                f"{path} has {len(children)} items, but must have {len(self.children)}"
            )
        return children


class FlatConvention:
    """For a model whose arguments are its inputs, and whose result is an output or a tuple."""

    def __init__(self, inputs: list[str], outputs: list[str]) -> None:
        self._inputs = inputs
        self._outputs = outputs
        self.memory = MemoryRules((), {}, None, [])

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return _by_name(self._inputs, args, kwargs)

    def result(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
        results = tuple(outputs[name] for name in self._outputs)
        return results[0] if len(results) == 1 else results


class NestedConvention:
    """For a PyTorch model. `text` is what the importer's `Convention::describe` gives."""

    def __init__(self, text: str, origin: Origin | None) -> None:
        try:
            fields = json.loads(text)
            positional, keyword = Tree.parse(fields["in_spec"]).children
            result = Tree.parse(fields["out_spec"])
            names = fields["argument_names"] or []
            self._input_leaves: list[dict[str, Any]] = fields["inputs"]
            self._output_leaves: list[dict[str, Any]] = fields["outputs"]
            self._mutated: dict[str, str] = fields["mutated"]
            layouts = {name: Layout(**x) for name, x in fields.get("layouts", {}).items()}
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise _core.Error(f"the model's calling convention is damaged: {error!r}") from None
        self._positional = [
            names[index] if index < len(names) else f"args_{index}"
            for index in range(len(positional.children))
        ]
        self._arguments = dict(zip(self._positional, positional.children, strict=True))
        self._arguments.update(zip(keyword.keys or [], keyword.children, strict=False))
        self._rebuild = origin.rebuild if origin else lambda leaves: result.build(iter(leaves))
        ports = [leaf.get("name", "") for leaf in self._input_leaves]
        merged = [(ports[one], ports[other]) for one, other in origin.merged] if origin else []
        self.memory = MemoryRules(
            self._mutated, layouts, origin.weights if origin else None, merged
        )

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(self._positional) < len(args) <= len(self._arguments):
            keywords = list(self._arguments)[len(self._positional) :]
            raise _core.Error(f"the model was exported with {keywords} as keywords: name them")
        given = _by_name(self._positional, args, kwargs)
        if given.keys() != self._arguments.keys():
            raise _core.Error(
                f"the arguments {list(given)} are given, "
                f"but the model was exported with {list(self._arguments)}"
            )
        leaves = [
            leaf
            for name, tree in self._arguments.items()
            for leaf in tree.leaves(given[name], name)
        ]
        inputs = {}
        for leaf, (path, value) in zip(self._input_leaves, leaves, strict=True):
            if "name" in leaf:
                inputs[leaf["name"]] = value
            # As Python writes them, which tells 1 from 1.0 and True.
            elif repr(value) != (fixed := repr(_literal(leaf))):
                raise _core.Error(f"{path} is {value!r}, but the export fixed it at {fixed}")
        return self.memory.copied(inputs)

    def result(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
        """Also writes the inputs that the model changes in place."""
        for name, output in self._mutated.items():
            inputs[name][...] = outputs[output]
        return self._rebuild([_value_of(leaf, outputs) for leaf in self._output_leaves])


def _literal(leaf: Mapping[str, Any]) -> Any:
    """A dict stands for inf or nan."""
    value = leaf["value"]
    return float(value["float"]) if isinstance(value, dict) else value


def _value_of(leaf: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    if "name" not in leaf:
        return _literal(leaf)
    return outputs[leaf["name"]].item() if leaf.get("number") else outputs[leaf["name"]]


def _by_name(names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if len(args) > len(names):
        raise _core.Error(f"{len(args)} inputs are given by position, but the model's are {names}")
    given = dict(zip(names, args, strict=False))
    for name in given.keys() & kwargs.keys():
        raise _core.Error(f'input "{name}" is given twice')
    return {**given, **kwargs}


def _keys_in(context: Any, count: int) -> list[Any] | None:
    """A dict records its keys, as do the classes that are like one."""
    if isinstance(context, dict):
        keys = context.get("dict_context")
    else:
        keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else None
    if not isinstance(keys, list) or len(keys) != count:
        return None
    return keys if all(isinstance(key, str | int | float) for key in keys) else None
