"""Forms of Python's built-ins that take a size or a tensor without asking for its value."""

import builtins
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensor

from offramp._torch import assertions, loops

_SYMBOLIC = (torch.SymBool, torch.SymFloat, torch.SymInt)


def call(function: Any, x: Any) -> Any:
    """`function(x)`, where that is what the model knows as `len`, `int` or `float`."""
    if function is builtins.len and isinstance(x, FakeTensor) and x.dim() > 0:
        return x.shape[0]
    if function in (int, float) and isinstance(x, FakeTensor):
        x = x.item()
    if function in (int, float) and isinstance(x, _SYMBOLIC):
        number = torch.sym_ite(x, 1, 0) if isinstance(x, torch.SymBool) else x
        return torch.sym_int(number) if function is int else torch.sym_float(number)
    return function(x)


def is_true(condition: Any) -> Any:
    """`bool(condition)`, as a tensor if the data decide it."""
    if isinstance(condition, FakeTensor):
        return condition.reshape(()).bool()
    if isinstance(condition, torch.SymBool) and condition.node.hint is None:
        return torch.scalar_tensor(condition, dtype=torch.bool)
    return bool(condition)


def negation(condition: Any) -> Any:
    truth = is_true(condition)
    return ~truth if torch.is_tensor(truth) else not truth


def conjunction(*terms: Callable[[], Any]) -> Any:
    result: Any = True
    for term in terms:
        if (truth := is_true(term())) is False:
            return False
        result = truth & result
    return result


def must_raise(condition: Any, message: str) -> bool:
    """For an `if` that only raises. If the data decide, each call checks them."""
    truth = is_true(condition)
    if not torch.is_tensor(truth):
        return bool(truth)
    assertions.expect(~truth, message)
    return False


def varies(function: Any, bounds: tuple[Any, ...]) -> bool:
    return function is range and any(isinstance(x, torch.SymInt) for x in bounds)


def loop(
    bounds: tuple[Any, ...],
    step: loops.Step,
    carried: Any,
    targets: list[tuple[Any, int | None]],
) -> Any:
    """As `loops.scanned`. Each row of a step goes to a target: to the end of a list, or to that
    index along an axis of a tensor."""
    written = [target for target, axis in targets if axis is not None]
    carried, stacks = loops.scanned(bounds, step, carried, written)
    for (target, axis), stack in zip(targets, stacks, strict=True):
        if axis is None:
            target.append(_Rows(stack))
        else:
            places = torch.arange(*bounds, device=target.device)
            rows = stack[(slice(None),) + (None,) * (target.dim() - stack.dim())]
            target.movedim(axis, 0).index_put_([places], rows.to(target.dtype))
    return carried


class _Rows:
    """Stands in a list for all that a loop appended to it."""

    def __init__(self, stacked: Any) -> None:
        self.stacked = stacked

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def join(tensors: list[Any], dim: int = 0) -> Any:
            parts = [x.stacked if isinstance(x, cls) else x[None] for x in tensors]
            if func is torch.stack:
                return torch.cat(parts).movedim(0, dim)
            axis = dim % (parts[0].dim() - 1)
            return torch.cat([x.movedim(0, axis).flatten(axis, axis + 1) for x in parts], axis)

        return join(*args, **(kwargs or {}))
