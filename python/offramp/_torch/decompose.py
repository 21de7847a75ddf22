"""Has PyTorch rewrite the operators that the importer lacks in terms of those it has."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import sympy
import torch
from torch.export.exported_program import _get_shape_env

from offramp import _core, _operators
from offramp._torch import flex, fused, guards
from offramp._torch.forms import VIEWS, has_writes
from offramp._torch.grouped import traced_in_any_float
from offramp._torch.storages import expect_no_shared_writes

Table = dict[Any, Callable[..., Any]]


def is_known(operator: Any) -> bool:
    """Whether the importer has it. Of what is no ATen-style operator, only trying can tell."""
    if not isinstance(operator, torch._ops.OpOverload):
        is_vmap = getattr(operator, "__module__", "").startswith("torch._functorch")
        return not is_vmap and not flex.is_flex_attention(operator)
    if _core.has_extension(operator._schema.name, operator._overloadname):
        # The archive would not say that it writes to an argument.
        return not operator._schema.is_mutable
    name = operator._schema.name.removeprefix("aten::")
    names = _imported_names()
    if operator.namespace == "aten" and operator._schema.is_mutable:
        name = name if name.endswith("__") else name.removesuffix("_")
    return name in names or f"{name}.{operator._overloadname}" in names


def operators_of(node: Any) -> list[Any]:
    """Its own, and any that it wraps, as one that writes to its arguments is wrapped."""
    if node.op != "call_function":
        return []
    return [node.target, *(x for x in node.args[:1] if isinstance(x, torch._ops.OpOverload))]


def operators_in(module: Any) -> Iterator[Any]:
    """Those of nested graphs too."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                yield from operators_of(node)


@traced_in_any_float()
def decompose(program: Any, refused: Set[Any]) -> Any:
    """A functional copy of `program`, or else `program` itself if it needs no change.

    `refused` are operators that the importer has, but not for all the calls here.
    """
    own = fused.DECOMPOSITIONS | _lowerings()
    present = set(operators_in(program.graph_module))
    if not refused and all(map(is_known, present)) and present.isdisjoint(own):
        return program

    def lacking(table: Mapping[Any, Callable[..., Any]]) -> Table:
        return {
            operator: function
            for operator, function in table.items()
            if isinstance(operator, torch._ops.OpOverload)
            and (operator in refused or not is_known(operator))
        }

    defaults = torch.export.default_decompositions()
    table = lacking(defaults) | own
    names = sorted(str(op) for op in present if op in table or op in refused or not is_known(op))
    if has_writes(program.graph_module):
        expect_no_shared_writes(program, names)
        _expect_no_addressing(present, names)
        table = _undeclared_views(present, defaults) | table
        program = _with_plain_views(program)
    try:
        result = _run(program, table)
    except Exception as error:
        raise _core.Error(f"PyTorch cannot decompose {', '.join(names)}: {error}") from error
    result = _try_references(result, lacking(torch._decomp.decomposition_table) | table, refused)
    # PyTorch finds the guards anew, which loses those that were read from a file or added since.
    result._guards_code = list(dict.fromkeys(program._guards_code + _guards_of(result)))
    return result


def _run(program: Any, table: Table) -> Any:
    with flex.spelled_out(), guards.while_decomposing(table):
        return program.run_decompositions(table)


def _guards_of(program: Any) -> list[str]:
    """PyTorch cannot name the sizes of a program from a file, and leaves out the guards on them."""
    symbols = {x for x in program.range_constraints if x.is_Symbol}
    environment = _get_shape_env(program.graph_module)
    if environment is None:
        return []
    unnamed = symbols - environment.var_to_sources.keys()
    conditions = (guard.expr for guard in environment.guards)
    others = [x for x in conditions if x.free_symbols & unnamed and x.free_symbols <= symbols]
    return guards.size_guards(program) + list(map(sympy.srepr, others))


def _expect_no_addressing(operators: Set[Any], names: list[str]) -> None:
    """A tensor that stands for a written one need not lie in its storage as that did."""
    for operator in sorted(map(str, operators)):
        if operator.startswith(("aten.as_strided", "aten.resize")):
            raise _core.Error(
                f"the model writes in place and addresses a storage with {operator}, and PyTorch "
                f"cannot keep both while it decomposes {', '.join(names)}\n"
                "  hint: take that view with slices or unfold"
            )


def _undeclared_views(operators: Set[Any], defaults: Table) -> Table:
    """Those that give views though their schemas do not say so. As it takes the writes out of a
    graph, PyTorch would lose each write through one, unless it sees what they are made of."""
    return {
        op: defaults[op]
        for op in operators
        if isinstance(op, torch._ops.OpOverload)
        and op._opname in VIEWS
        and not op.is_view
        and op in defaults
    }


def _with_plain_views(program: Any) -> Any:
    """Replaces the views that PyTorch takes for copies even as it decomposes them."""
    aten = torch.ops.aten
    plain = {
        aten._unsafe_view.default: aten.view.default,
        aten.unsafe_chunk.default: aten.chunk.default,
        aten.unsafe_split.Tensor: aten.split.Tensor,
        aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
    }
    result = copy.copy(program)
    result._graph_module = copy.deepcopy(program.graph_module)
    for part in result.graph_module.modules():
        for node in part.graph.nodes:
            node.target = plain.get(node.target, node.target)
            if node.target is aten.dropout.default and not (node.args[1] and node.args[2]):
                node.target, node.args = aten.alias.default, node.args[:1]
        part.recompile()
    return result


def _try_references(program: Any, table: Table, refused: Set[Any]) -> Any:
    """PyTorch has more decompositions than it uses for export. Many end in operators of its
    `prims` library, so one is kept only if it leaves nothing new that is unknown."""

    def missing(candidate: Any) -> set[Any]:
        return {
            op for op in operators_in(candidate.graph_module) if op in refused or not is_known(op)
        }

    for operator in sorted(missing(program) & table.keys(), key=str):
        others = missing(program) - {operator}
        try:
            trial = _run(program, {op: table[op] for op in table.keys() - others})
        except Exception:  # Many need static sizes, and the operator can still run in PyTorch.
            continue
        if missing(trial) <= others:
            program = trial
    return program


def _lowerings() -> Table:
    """Of the operators that are defined by now. One overload's goes before the whole name's."""
    table = {}
    for name, function in sorted(_operators.lowerings.items()):
        library, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, library), base, None)
        for each in packet.overloads() if packet is not None else []:
            if overload in ("", each):
                table[getattr(packet, each)] = function
    return table


@functools.cache
def _imported_names() -> frozenset[str]:
    return frozenset(_core.aten_operators())
