"""Fits a module's example, and what varies in it, to the options `shapes` and `profiles`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch._export.non_strict_utils import _flatten_dynamic_shapes
from torch.export import Dim
from torch.export._trace import _get_forward_arg_names
from torch.export.dynamic_shapes import _combine_args, _DerivedDim
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import Mod, PythonMod
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges

from offramp import _core
from offramp._torch.guards import lines_of_guards
from offramp._torch.small_sizes import inputs_of
from offramp._torch.tracing import Example


class Span(NamedTuple):
    """The extents that are asked for on one axis."""

    least: int
    usual: int
    most: int


Spans = Mapping[str, list[Span]]  # By input.


def spans_of(options: Mapping[str, Any]) -> Spans:
    """From options that have been checked, as plain JSON."""
    shapes: dict[str, list[list[int]]] = {}
    for profile in [options.get("shapes") or {}, *(options.get("profiles") or [])]:
        for name, given in profile.items():
            listed = given if given and isinstance(given[0], list) else [given]
            shapes.setdefault(name, []).extend(listed * (3 // len(listed)))
    return {
        name: [Span(min(axis), axis[1], max(axis)) for axis in zip(*listed, strict=False)]
        for name, listed in shapes.items()
    }


def fitted(model: Any, example: Example, spans: Spans) -> Example:
    """An export fixes an extent that is 0 or 1 in its example, so such a one grows."""
    if example.dynamic_shapes is not None:
        return _grown(model, example)
    leaves, spec = pytree.tree_flatten((example.args, example.kwargs))
    dynamic = torch.export.ShapesCollection()
    varies = False
    for index, (_, axes) in _by_leaf(model, example, spans).items():
        pairs = zip(leaves[index].shape, axes, strict=True)
        leaves[index] = _tiled(leaves[index], [_example_extent(*pair) for pair in pairs])
        free = [axis for axis, span in enumerate(axes) if span.least < span.most]
        dynamic[leaves[index]] = dict.fromkeys(free, Dim.AUTO)
        varies |= bool(free)
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    return Example(args, kwargs, dynamic.dynamic_shapes(model, args, kwargs) if varies else None)


def hold_to_spans(program: Any, model: Any, example: Example, spans: Spans) -> None:
    """Starts the export's ranges where those do, or names the line that stands in their way."""
    values, ranges = inputs_of(program), program.range_constraints
    for index, (name, axes) in _by_leaf(model, example, spans).items():
        for axis, (extent, span) in enumerate(zip(values[index].shape, axes, strict=True)):
            if not isinstance(extent, torch.SymInt):
                continue
            _expect_span(f'axis {axis} of input "{name}"', extent, span)
            if extent.node.expr in ranges:
                least = 0 if span.least == 0 else max(span.least, 2)
                ranges[extent.node.expr] = ValueRanges(least, ranges[extent.node.expr].upper)


def _expect_span(what: str, extent: Any, span: Span) -> None:
    """A guard that only leaves out some sizes, such as the odd ones, is left to each call."""
    symbol = extent.node._expr
    for condition, line in lines_of_guards(extent.node.shape_env).items():
        if isinstance(condition, sympy.Ne) or condition.has(Mod, PythonMod):
            continue
        ends = (sympy.Integer(max(end, 2)) for end in (span.least, span.most))
        if any(condition.xreplace({symbol: end}) == sympy.false for end in ends):
            needed = PythonPrinter().doprint(condition.xreplace({symbol: sympy.Symbol("size")}))
            raise _core.OptionError(
                f"{what} cannot be {span.least}..{span.most}, since the model was traced for "
                f"{needed}\n  at {line}\n"
                "  hint: if another input has that size too, give it a range as well; if the model "
                "branches on it, use torch.cond, or compile each side apart"
            )


def _example_extent(extent: int, span: Span) -> int:
    within = extent if span.least <= extent <= span.most else span.usual
    return within if span.least == span.most or within >= 2 else max(span.usual, 2)


def _grown(model: Any, example: Example) -> Example:
    arguments = _combine_args(model, example.args, example.kwargs)
    shapes = example.dynamic_shapes
    if not any(x < 2 for leaf in pytree.tree_leaves(arguments) for x in getattr(leaf, "shape", ())):
        return example
    arguments = arguments if isinstance(shapes, dict) else type(shapes)(arguments.values())
    grown = {}
    pairs = zip(
        pytree.tree_leaves(arguments), _flatten_dynamic_shapes(arguments, shapes), strict=False
    )
    for leaf, dims in pairs:
        if torch.is_tensor(leaf) and dims:
            shape = list(leaf.shape)
            for axis, dim in dims.items() if isinstance(dims, dict) else enumerate(dims):
                is_named = isinstance(dim, Dim) and not isinstance(dim, _DerivedDim)
                if shape[axis] < 2 and (is_named or getattr(dim, "type", 0) == Dim.DYNAMIC.type):
                    shape[axis] = max(dim.min or 0, 2)
            grown[id(leaf)] = _tiled(leaf, shape)
    args, kwargs = pytree.tree_map(lambda x: grown.get(id(x), x), (example.args, example.kwargs))
    return dataclasses.replace(example, args=args, kwargs=kwargs)


def _by_leaf(model: Any, example: Example, spans: Spans) -> dict[int, tuple[str, list[Span]]]:
    """The importer refuses the names and the ranks that do not fit."""
    leaves = pytree.tree_leaves((example.args, example.kwargs))
    return {
        index: (name, spans[name])
        for index, name in enumerate(_names_of(model, example) if spans else ())
        if name in spans and torch.is_tensor(leaves[index])
        if leaves[index].dim() == len(spans[name])
    }


def _names_of(model: Any, example: Example) -> list[str]:
    """Of the leaves of its arguments, as `program.inputs` has them."""
    names = _get_forward_arg_names(model, example.args, example.kwargs)
    arguments = dict(zip(names, (*example.args, *example.kwargs.values()), strict=True))
    paths = [path for path, _ in pytree.tree_leaves_with_path(arguments)]
    return [".".join(str(*dataclasses.astuple(key)) for key in path) for path in paths]


def _tiled(tensor: Any, shape: list[int]) -> Any:
    """Its own elements, repeated or cut, are likelier than any others to suit the model."""
    if tuple(shape) == tensor.shape:
        return tensor
    result = torch.empty_permuted(
        shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device
    )
    if tensor.numel() == 0:
        return result.zero_()
    for axis, extent in enumerate(shape):
        places = torch.arange(extent, device=tensor.device) % tensor.shape[axis]
        tensor = tensor.index_select(axis, places)
    return result.copy_(tensor)
