"""What an exported program computes and writes, in a form that another's can be compared with."""

import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from offramp import _core

_SYMBOLIC = (torch.SymBool, torch.SymFloat, torch.SymInt)
VIEWS = frozenset({*_core.aten_views(), "type_as"})
# These do nothing if the shape stays, and PyTorch leaves them out where it knows that it does.
_SHAPERS = frozenset({"alias", "contiguous", "expand", "flatten", "reshape", "slice", "view"})
# Where these do nothing, the graph has their result in place of the operand from then on.
_CONVERTERS = ("to", "type_as")


class Forms:
    """Gives one number to all the values that are computed alike, in whichever program."""

    def __init__(self, same_inputs: Collection[int] = ()) -> None:
        """The inputs at those places count as one."""
        self._numbers: dict[Any, int] = {}
        self._same_inputs = same_inputs

    def of(self, program: Any, sizes: Mapping[Any, Any]) -> Any:
        """Its results and what it leaves in memory, with `sizes` in place of those symbols."""
        specs = program.graph_signature.input_specs
        inputs = [spec for spec in specs if spec.target is None]
        same = [inputs[place] for place in self._same_inputs]
        arguments = [self._number(_source_of(program, same[0] if x in same else x)) for x in specs]
        form = _Walk(self._number, sizes, program.graph_module).run(arguments)
        return form, program.call_spec.out_spec

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)


def written_inputs(module: Any) -> set[Any]:
    """The placeholders of a graph whose memory it may write."""
    memories = _memories_of(module)
    written = {memories[operand] for node in module.graph.nodes for operand in _written(node)}
    return {node for node in written if node.op == "placeholder"}


def has_writes(module: Any) -> bool:
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return any(_written(node) for graph in graphs for node in graph.nodes)


class _Walk:
    def __init__(self, number: Any, sizes: Mapping[Any, Any], module: Any) -> None:
        self._number = number
        self._sizes = dict(sizes)
        self._module = module
        self._values: dict[Any, int] = {}
        self._memories = _memories_of(module)
        self._last_writes: dict[Any, int] = {}  # By memory.

    def run(self, arguments: list[int]) -> Any:
        graph = self._module.graph
        inputs = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        self._values.update(inputs)
        for node in graph.nodes:
            if node.op == "call_function":
                self._values[node] = self._call(node)
            elif node.op == "get_attr":
                self._values[node] = self._nested(operator.attrgetter(node.target)(self._module))
        written = {(inputs[x], last) for x, last in self._last_writes.items() if x in inputs}
        return self._read(graph.output_node().args), frozenset(written)

    def _nested(self, module: Any) -> int:
        if not isinstance(module, torch.fx.GraphModule):
            return int(self._number(repr(module)))
        count = len(module.graph.find_nodes(op="placeholder"))
        arguments = [self._number(("operand", index)) for index in range(count)]
        return int(self._number(_Walk(self._number, self._sizes, module).run(arguments)))

    def _call(self, node: Any) -> int:
        # The name of a size that depends on data tells only how many were traced before it.
        for symbol, place in node.meta.get("unbacked_bindings", {}).items():
            origin = self._number((node.target, self._read(_arguments(node)), str(place)))
            self._sizes[symbol] = sympy.Symbol(f"found{origin}", integer=symbol.is_integer)
        base, given = _viewed(node), _arguments(node)
        if base is not None and _name(node) in _CONVERTERS:
            return self._values[base]
        if base is not None and _name(node) in _SHAPERS:
            if self._shape(node) == self._shape(base):
                return self._values[base]
            if _name(node) != "slice":
                given = {"self": base, "shape": self._shape(node)}
        value: int = self._number((node.target, self._read(given)))
        written = _written(node)
        self._last_writes.update((self._memories[operand], value) for operand in written)
        is_same_tensor = base in written and torch.Tag.inplace_view not in node.target.tags
        return self._values[base] if is_same_tensor else value

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, dict):
            return tuple((name, self._read(x)) for name, x in argument.items())
        if isinstance(argument, list | tuple):
            return tuple(map(self._read, argument))
        if not isinstance(argument, torch.fx.Node):
            return str(argument)
        number = argument.meta.get("val")
        is_number = isinstance(number, (bool, float, int, *_SYMBOLIC))
        if is_number and all(x in self._sizes for x in free_unbacked_symbols(number)):
            return str(self._evaluate(number))
        return self._values[argument], self._last_writes.get(self._memories[argument])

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


def _memories_of(module: Any) -> dict[Any, Any]:
    """For each node, the first whose memory its result may have."""
    memories: dict[Any, Any] = {}
    for node in module.graph.nodes:
        base = _viewed(node)
        memories[node] = node if base is None else memories[base]
    return memories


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
    if _name(node) in _CONVERTERS:
        ours, theirs = node.meta["val"], operands[0].meta["val"]
        is_same = (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
        return operands[0] if is_same and not _arguments(node).get("copy") else None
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
            block = operator.attrgetter(operand.target)(node.graph.owning_module)
            if not isinstance(block, torch.fx.GraphModule):
                continue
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
