"""For a model that asks whether two of its inputs are one tensor, as in `x is y`."""

import dataclasses
import dis
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp._torch.forms import Forms
from offramp._torch.objects import Snapshot
from offramp._torch.small_sizes import inputs_of
from offramp._torch.tracing import Example, trace

# In the metadata of a graph: pairs of the arguments' leaves, each with whether the two must be one.
IDENTITIES = "offramp_identities"

# With more inputs that are alike, they are all made one at once.
_MAX_TRIED_IN_PAIRS = 3
_LOADS = ("BINARY_SUBSCR", "LOAD_DEREF", "LOAD_FAST")


def as_given(program: Any, model: Any, example: Example, given: list[Any]) -> tuple[Any, Example]:
    """`program` was traced on distinct tensors, in place of the leaves that were `given`. If that
    matters, the result is for calls in which the same of them are one."""
    groups = _alike(program)
    functions = (
        x for x in Snapshot({"self": model}).values.values() if isinstance(x, FunctionType)
    )
    if not groups or not any(_compares_identities(x.__code__) for x in functions):
        return program, example
    trials = (x for group in groups for x in _trials(group))
    pairs = [
        pair
        for places in trials
        if _matters(program, model, example, places)
        for pair in itertools.combinations(places, 2)
    ]
    pairs = list(dict.fromkeys(pairs))
    if same := [(one, other) for one, other in pairs if given[one] is given[other]]:
        example = _merged(example, same)
        program = trace(model, example)
    program.graph_module.meta[IDENTITIES] = [(*pair, pair in same) for pair in pairs]
    return program, example


def _alike(program: Any) -> list[list[int]]:
    """The inputs that one tensor could stand for."""
    groups: dict[Any, list[int]] = {}
    for place, x in enumerate(inputs_of(program)):
        if torch.is_tensor(x):
            extents = tuple(size if isinstance(size, int) else None for size in x.shape)
            groups.setdefault((x.dtype, x.device, extents), []).append(place)
    return [group for group in groups.values() if len(group) > 1]


def _trials(group: list[int]) -> Iterator[tuple[int, ...]]:
    if 2 < len(group) <= _MAX_TRIED_IN_PAIRS:
        yield from itertools.combinations(group, 2)
    yield tuple(group)


def _compares_identities(code: CodeType) -> bool:
    """Of two variables or items, and not with a constant such as None."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    return (
        not {"data_ptr", "id"}.isdisjoint(code.co_names)
        or any(x.opname == "IS_OP" and last.opname.startswith(_LOADS) for last, x in pairs)
        or any(_compares_identities(x) for x in code.co_consts if isinstance(x, CodeType))
    )


def _matters(program: Any, model: Any, example: Example, places: tuple[int, ...]) -> bool:
    try:
        other = trace(model, _merged(example, [(place, places[-1]) for place in places]))
    except Exception:
        return True
    pairs = zip(inputs_of(program), inputs_of(other), strict=True)
    extents = [
        pair for x, y in pairs if torch.is_tensor(x) for pair in zip(x.shape, y.shape, strict=True)
    ]
    sizes = {
        x.node.expr: getattr(getattr(y, "node", None), "expr", y)
        for x, y in extents
        if isinstance(x, torch.SymInt)
    }
    forms = Forms(same_inputs=places)
    return bool(forms.of(program, sizes) != forms.of(other, {}))


def _merged(example: Example, pairs: list[tuple[int, int]]) -> Example:
    leaves, spec = pytree.tree_flatten((example.args, example.kwargs))
    for one, other in sorted(pairs, reverse=True):
        leaves[one] = leaves[other]
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    return dataclasses.replace(example, args=args, kwargs=kwargs)
