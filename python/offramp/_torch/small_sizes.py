"""Finds out whether an export also holds where a size is 1 or 0.

PyTorch traces as if each size that varies were at least 2, and records no guard where the model
asks. So the model is exported again at the small sizes, and must take the same steps there.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export.dynamic_shapes import _IntWrapper
from torch.fx.experimental import _config as symbolic_config
from torch.utils import _pytree as pytree
from torch.utils._sympy.solve import try_solve
from torch.utils._sympy.value_ranges import ValueRanges

from offramp._torch.forms import Forms
from offramp._torch.tracing import Example, trace

# Combinations of small sizes that would take more than these are refused.
_MAX_EXPORTS = 32
_MAX_CASES = 256
_MAX_SQUEEZED = 2
_SQUEEZES = (torch.ops.aten.squeeze, torch.ops.aten.squeeze_, torch.ops.aten.squeeze_copy)
# In a range that ends at this or below, the importer admits 0 only for the length of a cache.
_FIRST_ENGINE_MAX = 1024

Case = frozenset[tuple[Any, Any]]  # The symbols that are small, with their values.


def admit_small_sizes(program: Any, model: Any, example: Example) -> None:
    """Lowers the program's ranges to what is proven, and guards against the rest."""
    axes = axes_of(program)
    ranges = program.range_constraints
    caches = _appended_to(program)
    for symbol in axes.keys() - caches:
        if ranges[symbol].lower == 0 and 0 < ranges[symbol].upper <= _FIRST_ENGINE_MAX:
            ranges[symbol] = ValueRanges(1, ranges[symbol].upper)
    prover = _Prover(program, model, example)
    proven: set[Case] = {frozenset()}
    guards = []
    for count, case in enumerate(_cases(axes, ranges, proven)):
        elsewhere = sorted(axes[symbol].compared("!=", value) for symbol, value in case)
        needs = prover.prove(case) if count < _MAX_CASES else None
        if needs is None:
            guards.append(f"{' or '.join(elsewhere)}  # the model may take other steps there")
            continue
        proven.add(case)
        elsewhere += [axis.compared("<", 2) for x, axis in axes.items() if x not in dict(case)]
        guards += [" or ".join([*elsewhere, f"({need})"]) for need in needs]
    for symbol in axes:
        if frozenset({(symbol, sympy.S.One)}) in proven and ranges[symbol].lower == 2:
            ranges[symbol] = ValueRanges(1, ranges[symbol].upper)
    program._guards_code += guards


def squeezed_sizes(program: Any, is_proven: bool) -> list[tuple[Any, ...]]:
    """The sets of symbols whose axes a squeeze would drop if they were 1, from the largest on.
    A range that starts at 2 counts only if what happens at 1 `is_proven` by the model itself."""
    squeezed = set()
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            shape = node.args[0].meta["val"].shape
            axes = pytree.tree_leaves((node.args[1:], node.kwargs)) or range(len(shape))
            squeezed |= {_expression(shape[axis]) for axis in axes if shape}
    ranges = program.range_constraints
    least = 2 if is_proven else 1
    symbols = [x for x in axes_of(program) if x in squeezed and ranges[x].lower <= least]
    counts = range(len(symbols), 0, -1) if len(symbols) <= _MAX_SQUEEZED else []
    return [ones for count in counts for ones in itertools.combinations(symbols, count)]


def places_of(program: Any, symbols: tuple[Any, ...]) -> list[tuple[int, int]]:
    """The inputs, and their axes, that have one of those sizes."""
    ports = [x for x in inputs_of(program) if isinstance(x, torch.Tensor | torch.SymInt)]
    return [
        (index, axis)
        for index, port in enumerate(ports)
        for axis, extent in enumerate(getattr(port, "shape", ()))
        if _expression(extent) in symbols
    ]


def export_at_one(program: Any, model: Any, example: Example, symbols: tuple[Any, ...]) -> Any:
    """With those sizes fixed at 1. None if the model fails there."""
    small = dict.fromkeys(symbols, sympy.S.One)
    example = _example_at(program, model, example, small, is_symbolic=False)
    try:
        other = trace(model, example)
    except Exception:
        return None
    admit_small_sizes(other, model, example)
    return other


@dataclass(frozen=True)
class _Axis:
    """One that has a single symbol, and so can stand for that in a guard."""

    source: str
    symbol: Any
    extent: Any

    def compared(self, relation: str, value: int) -> str:
        return f"{self.source} {relation} {self.extent.subs(self.symbol, value)}"


class _Prover:
    def __init__(self, program: Any, model: Any, example: Example) -> None:
        self._program = program
        self._model = model
        self._example = example
        self._extents = _extents_of(program)
        self._forms = Forms()
        self._exports: list[Any] = []  # None for one that failed.

    def prove(self, case: Case) -> list[str] | None:
        """The guards on the other sizes under which the program holds there, if it does."""
        small = _implied(self._program, dict(case))
        if small is None:
            return []
        for other in filter(None, self._exports):
            if (needs := self._compare(other, small)) is not None:
                return needs
        # A symbol is never taken to be 0.
        for is_symbolic in (False,) if 0 in small.values() else (True, False):
            if len(self._exports) == _MAX_EXPORTS:
                break
            self._exports.append(other := self._export(small, is_symbolic))
            if other is not None and (needs := self._compare(other, small)) is not None:
                return needs
        return None

    def _export(self, small: dict[Any, Any], is_symbolic: bool) -> Any:
        """If the small sizes stay symbols, the export has a guard for each question about them,
        and may serve for other cases too."""
        example = _example_at(self._program, self._model, self._example, small, is_symbolic)
        try:
            with symbolic_config.patch(backed_size_oblivious=is_symbolic):
                return trace(self._model, example)
        except Exception:
            return None

    def _compare(self, other: Any, small: dict[Any, Any]) -> list[str] | None:
        pairs = list(zip(_extents_of(other), self._extents, strict=True))
        sizes: dict[Any, Any] = {}
        for theirs, ours in pairs:
            if _expression(theirs).is_Symbol:
                sizes.setdefault(_expression(theirs), _expression(ours).xreplace(small))
        for theirs, ours in pairs:
            if _expression(theirs).xreplace(sizes) != _expression(ours).xreplace(small):
                return None
        values = [_value(extent, small) for extent in self._extents]
        needs = [guard for guard in other._guards_code if guard not in self._program._guards_code]
        if 0 in sizes.values() or not _admits(other, values):
            return None
        return (
            needs if self._forms.of(other, sizes) == self._forms.of(self._program, small) else None
        )


def _example_at(
    program: Any, model: Any, example: Example, small: dict[Any, Any], is_symbolic: bool
) -> Example:
    leaves, spec = pytree.tree_flatten((example.args, example.kwargs))
    dynamic = torch.export.ShapesCollection()

    def kind(extent: Any) -> Any:
        varies = _expression(extent).xreplace({} if is_symbolic else small).free_symbols
        return torch.export.Dim.AUTO if varies else torch.export.Dim.STATIC

    # A collection knows each argument by its identity, which an integer gets from a wrapper.
    keys = list(leaves)
    for index, traced in enumerate(inputs_of(program)):
        if torch.is_tensor(traced):
            shape = [_value(extent, small) for extent in traced.shape]
            keys[index] = leaves[index] = _resized(leaves[index], shape)
            dynamic[keys[index]] = dict(enumerate(map(kind, traced.shape)))
        elif isinstance(traced, torch.SymInt):
            leaves[index] = _value(traced, small)
            keys[index] = _IntWrapper(leaves[index])
            dynamic[keys[index]] = kind(traced)
    shapes = dynamic.dynamic_shapes(model, *pytree.tree_unflatten(keys, spec))
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    return Example(args, kwargs, shapes)


def _implied(program: Any, small: dict[Any, Any]) -> dict[Any, Any] | None:
    """With the sizes that the program's guards tie to others. None if they rule the case out."""
    extents = [x for x in _extents_of(program) if isinstance(x, torch.SymInt)]
    environment = extents[0].node.shape_env
    symbols = set().union(*(x.node.expr.free_symbols for x in extents))
    conditions = [environment.replace(guard.expr) for guard in environment.guards]
    # Two bounds may make an equation.
    gaps = [x.gts - x.lts for x in conditions if isinstance(x, sympy.Le | sympy.Ge)]
    for whole in conditions + [sympy.Eq(gap, 0) for gap in gaps if -gap in gaps]:
        if not whole.free_symbols <= symbols:
            continue
        condition = whole.xreplace(small)
        if condition == sympy.false:
            return None
        unknowns = condition.free_symbols if isinstance(condition, sympy.Eq) else ()
        for symbol in sorted(unknowns, key=environment.size_hint, reverse=True):
            solution = try_solve(condition, symbol)
            if solution is None or not solution[1].is_integer or solution[1].has(symbol):
                continue
            if solution[1].is_number and solution[1] < 2 and symbol in axes_of(program):
                return None
            small = {x: y.xreplace({symbol: solution[1]}) for x, y in small.items()}
            small[symbol] = solution[1]
            break
    return small


def _admits(program: Any, values: list[int]) -> bool:
    """Whether its guards hold for these extents of its inputs."""
    pairs = zip(_extents_of(program), values, strict=True)
    nodes = [(x.node, value) for x, value in pairs if isinstance(x, torch.SymInt)]
    sizes = {node._expr: sympy.Integer(value) for node, value in nodes}
    guards = nodes[0][0].shape_env.guards if nodes else ()
    return not any(guard.expr.xreplace(sizes) == sympy.false for guard in guards)


def inputs_of(program: Any) -> list[Any]:
    specs = program.graph_signature.input_specs
    nodes = program.graph.find_nodes(op="placeholder")
    return [x.meta.get("val") for x, spec in zip(nodes, specs, strict=True) if spec.target is None]


def _extents_of(program: Any) -> list[Any]:
    """Of all its inputs, of which an integer counts as one."""
    shapes = (x.shape if torch.is_tensor(x) else [x] for x in inputs_of(program))
    return [x for shape in shapes for x in shape if isinstance(x, int | torch.SymInt)]


def axes_of(program: Any) -> dict[Any, _Axis]:
    axes: dict[Any, _Axis] = {}
    for index, value in enumerate(inputs_of(program)):
        for axis, extent in enumerate(map(_expression, getattr(value, "shape", ()))):
            for symbol in extent.free_symbols & program.range_constraints.keys():
                if len(extent.free_symbols) == 1:
                    source = f"L['flat_args'][{index}].size()[{axis}]"
                    axes.setdefault(symbol, _Axis(source, symbol, extent))
    return axes


def _appended_to(program: Any) -> set[Any]:
    """The sizes that the first part of a concatenation has, and its result has not."""
    sizes = set()
    for node in program.graph.nodes:
        if str(getattr(node.target, "overloadpacket", "")).endswith("cat"):
            whole = node.meta["val"].shape
            first = next(x.meta["val"] for x in node.args[0] if x.meta["val"].dim() == len(whole))
            pairs = zip(map(_expression, first.shape), map(_expression, whole), strict=True)
            sizes |= {part for part, joined in pairs if part != joined}
    return sizes


def _cases(axes: dict[Any, _Axis], ranges: Any, proven: set[Case]) -> Iterator[Case]:
    """From few small sizes to many. One comes only once all its parts are in `proven`."""
    small = [(x, sympy.S.One) for x in axes if ranges[x].lower <= 2]
    small += [(x, sympy.S.Zero) for x in axes if ranges[x].lower == 0]
    level: list[Case] = [frozenset()]
    while level:
        pairs = itertools.product(level, small)
        wider = dict.fromkeys(case | {x} for case, x in pairs if x[0] not in dict(case))
        level = [case for case in wider if all(case - {part} in proven for part in case)]
        yield from level
        level = [case for case in level if case in proven]


def _expression(extent: Any) -> Any:
    return extent.node.expr if isinstance(extent, torch.SymInt) else sympy.Integer(extent)


def _value(extent: Any, small: dict[Any, Any]) -> int:
    """With the other sizes as in the example."""
    if not isinstance(extent, torch.SymInt):
        return int(extent)
    return int(extent.node.shape_env.size_hint(extent.node.expr.xreplace(small)))


def _resized(tensor: Any, shape: list[int]) -> Any:
    if tuple(shape) == tensor.shape:
        return tensor
    return torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device)
