"""What an exported program computes and writes, in a form that another's can be compared with."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from offramp import _core

_SYMBOLIC = (torch.SymBool, torch.SymFloat, torch.SymInt)
VIEWS = frozenset({*_core.aten_views(), "type_as"})
# These do nothing if the shape stays, and PyTorch leaves them out where it knows that it does.
_SHAPERS = frozenset({"alias", "contiguous", "expand", "reshape", "slice", "view"})


class Forms:
    """Gives one number to all the values that are computed alike, in whichever program."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}

    def of(self, program: Any, sizes: Mapping[Any, Any]) -> Any:
        """Its results and what it leaves in memory, with `sizes` in place of those symbols."""
        specs = program.graph_signature.input_specs
        arguments = [self._number(_source_of(program, spec)) for spec in specs]
        walk = _Walk(self._number, sizes)
        results = walk.run(program.graph_module, arguments)
        written = {memory: walk.contents[memory] for memory in arguments if walk.contents[memory]}
        return results, written, program.call_spec.out_spec

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)


def written_inputs(module: Any) -> set[Any]:
    """The placeholders of a graph whose memory it may write."""
    memories: dict[Any, Any] = {}
    written = set()
    for node in module.graph.nodes:
        base = _viewed(node)
        memories[node] = node if base is None else memories[base]
        written.update(memories[operand] for operand in _written(node))
    return {node for node in written if node.op == "placeholder"}


def has_writes(module: Any) -> bool:
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return any(_written(node) for graph in graphs for node in graph.nodes)


class _Walk:
    def __init__(self, number: Any, sizes: Mapping[Any, Any]) -> None:
        self._number = number
        self._sizes = sizes
        self._memories: dict[int, int] = {}  # Of each view.
        self.contents: dict[int, int] = defaultdict(int)  # The last write to each memory.

    def run(self, module: Any, arguments: list[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "call_function":
                values[node] = self._call(node, values)
            elif node.op == "get_attr":
                values[node] = self._nested(operator.attrgetter(node.target)(module))
        return self._read(module.graph.output_node().args, values)

    def _nested(self, module: Any) -> int:
        count = len(module.graph.find_nodes(op="placeholder"))
        arguments = [self._number(("operand", index)) for index in range(count)]
        walk = _Walk(self._number, self._sizes)
        results = walk.run(module, arguments)
        return int(self._number((results, tuple(walk.contents[x] for x in arguments))))

    def _call(self, node: Any, values: dict[Any, Any]) -> Any:
        base = _viewed(node)
        if base is not None and _name(node) in _SHAPERS and self._shape(node) == self._shape(base):
            return values[base]
        given = _arguments(node)
        if base is not None and _name(node) in _SHAPERS - {"slice"}:
            given = {"self": base, "shape": self._shape(node)}
        value = self._number((node.target, self._read(given, values)))
        written = _written(node)
        for operand in written:
            self.contents[self._memory(values[operand])] = value
        if base in written and torch.Tag.inplace_view not in node.target.tags:
            return values[base]
        if base is not None:
            self._memories[value] = self._memory(values[base])
        return value

    def _memory(self, value: int) -> int:
        return self._memories.get(value, value)

    def _read(self, argument: Any, values: dict[Any, Any]) -> Any:
        if isinstance(argument, dict):
            return tuple((name, self._read(x, values)) for name, x in argument.items())
        if isinstance(argument, list | tuple):
            return tuple(self._read(x, values) for x in argument)
        if not isinstance(argument, torch.fx.Node):
            return str(argument)
        number = argument.meta.get("val")
        if isinstance(number, (bool, float, int, *_SYMBOLIC)) and not free_unbacked_symbols(number):
            return str(self._evaluate(number))
        return values[argument], self.contents[self._memory(values[argument])]

    def _shape(self, node: Any) -> list[Any]:
        return [self._evaluate(extent) for extent in node.meta["val"].shape]

    def _evaluate(self, number: Any) -> Any:
        if not isinstance(number, _SYMBOLIC):
            return number
        result = number.node.expr.xreplace(self._sizes)
        return result if getattr(result, "free_symbols", None) else number.node.pytype(result)


def _source_of(program: Any, spec: Any) -> Any:
    """A tensor that no module has is named by its place among such, so its elements stand in."""
    if spec.target is None:
        return "input", spec.arg.name
    if "lifted_tensor" not in spec.target:
        return "weight", spec.target
    tensor = program.constants[spec.target].detach()
    elements = tensor.flatten().contiguous().cpu().view(torch.uint8).numpy().tobytes()
    return tensor.dtype, tensor.shape, elements


def _name(node: Any) -> str:
    return str(node.target._opname) if isinstance(node.target, torch._ops.OpOverload) else ""


def _arguments(node: Any) -> dict[Any, Any]:
    """By name if the operator has a schema, and then with the defaults."""
    if not _name(node):
        return dict(enumerate(node.args)) | dict(node.kwargs)
    parameters = node.target._schema.arguments
    given = dict(zip((x.name for x in parameters), node.args, strict=False)) | dict(node.kwargs)
    return {x.name: given.get(x.name, x.default_value) for x in parameters}


def _nodes_in(argument: Any) -> Iterator[Any]:
    return (x for x in pytree.tree_leaves(argument) if isinstance(x, torch.fx.Node))


def _viewed(node: Any) -> Any:
    """The operand whose memory the node's result may have."""
    if node.target is operator.getitem:
        return node.args[0]
    if not _name(node):
        return None
    if written := _written(node):
        return written[0]
    operands = node.all_input_nodes
    if _name(node) == "einsum" and len(operands) > 1:
        return None
    if _name(node) in ("to", "type_as") and node.meta["val"].dtype != operands[0].meta["val"].dtype:
        return None
    return operands[0] if operands and (node.target.is_view or _name(node) in VIEWS) else None


def _written(node: Any) -> list[Any]:
    if _name(node):
        if not node.target._schema.is_mutable:
            return []
        given = _arguments(node)
        parameters = node.target._schema.arguments
        return list(_nodes_in([given[x.name] for x in parameters if x.is_write]))
    # A `with` block is a graph, whose operands follow it.
    for index, operand in enumerate(node.args if node.op == "call_function" else ()):
        if isinstance(operand, torch.fx.Node) and operand.op == "get_attr":
            block = node.graph.owning_module.get_submodule(operand.target)
            written = written_inputs(block)
            inputs = block.graph.find_nodes(op="placeholder")
            return list(
                _nodes_in(
                    [
                        x
                        for x, y in zip(node.args[index + 1 :], inputs, strict=False)
                        if y in written
                    ]
                )
            )
    return []
