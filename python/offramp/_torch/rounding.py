"""Sizes that are rounded from floats.

`math.ceil(height / 32)` is restated in integers, on which PyTorch's algebra works. But
`int(height * (800 / min(height, width)))` is sometimes 799, so no such expression gives it. That
becomes a symbol of its own, which each call computes in floats, as Python would.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch._export import non_strict_utils
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.functions import FloatTrueDiv, FloorDiv, IntTrueDiv, ToFloat

from offramp._torch.stand_ins import replaced


@contextlib.contextmanager
def kept_exact() -> Iterator[None]:
    choose = non_strict_utils._tensor_min_max

    def min_or_max(*args: Any, **kwargs: Any) -> Any:
        """An export puts this in place of Python's, and would compare two floats with a guard."""
        kinds = set(map(type, args))
        if len(args) == len(kwargs) == 2 and torch.SymFloat in kinds <= {float, torch.SymFloat}:
            is_max = kwargs["tensor_callable"] is torch.maximum
            return torch.sym_max(*args) if is_max else torch.sym_min(*args)
        if len(args) == len(kwargs) == 2 and kinds == {int, torch.SymInt}:
            size, number = args if isinstance(args[0], torch.SymInt) else args[::-1]
            if _least(size.node.expr) >= number:
                return size if kwargs["tensor_callable"] is torch.maximum else number
        return choose(*args, **kwargs)

    with contextlib.ExitStack() as patches:
        patches.enter_context(replaced(non_strict_utils, "_tensor_min_max", min_or_max))
        for name in "__ceil__", "__floor__", "__trunc__":
            patches.enter_context(replaced(torch.SymFloat, name, _rounding(name)))
        yield


def in_example(node: Any) -> Any:
    """Its expression, in which only sizes that depend on data are left."""
    environment = node.shape_env
    rest = node.expr.xreplace(_examples(environment))
    inputs = rest.free_symbols - set(free_unbacked_symbols(rest))
    return rest.xreplace({x: sympy.sympify(environment.size_hint(x)) for x in inputs})


def assume_as_in_example(node: Any) -> Any:
    """The value in the example, which each call must then have too. None if only data can tell."""
    value = in_example(node)
    if value.free_symbols:
        return None
    holds = (node.expr if value else ~node.expr) if node.is_bool() else sympy.Eq(node.expr, value)
    node.shape_env.guard_or_defer_runtime_assert(holds, "a guard")
    return value


def _least(size: Any) -> float:
    """Of what is only a sum of remainders, as the padding `ceil(n / 2) * 2 - n` is. A `max` that
    stayed around that would double the length of the sizes at each layer."""
    exact = lost = sympy.S.Zero
    for term, factor in size.as_coefficients_dict().items():
        is_rounded = isinstance(term, FloorDiv) and term.args[1].is_Integer and term.args[1] > 0
        top, bottom = term.args if is_rounded else (term, sympy.S.One)
        exact += factor * top / bottom
        lost += sympy.Max(factor, 0) * (bottom - 1) / bottom
    least = sympy.expand(exact) - lost
    return math.ceil(least) if least.is_number else -math.inf


def _examples(environment: Any) -> dict[Any, Any]:
    values: dict[Any, Any] = vars(environment).setdefault("offramp_examples", {})
    return values


def _rounding(name: str) -> Callable[[Any], Any]:
    method = getattr(torch.SymFloat, name)

    def rounded(real: Any) -> Any:
        result = method(real)
        # The tracer calls this again, with itself switched off.
        if not isinstance(result, torch.SymInt) or get_proxy_mode() is None:
            return result
        node = result.node
        is_size = node.shape_env.bound_sympy(real.node.expr).lower >= 0
        if _is_rounded_twice(real.node.expr):
            return _new_symbol(result, is_size)
        if (fraction := _fraction(real.node.expr)) and (is_size or name != "__trunc__"):
            top, bottom = fraction
            node._expr = FloorDiv(top + (bottom - 1 if name == "__ceil__" else 0), bottom)
        return result

    return rounded


def _new_symbol(number: Any, is_size: bool) -> Any:
    symbol = torch.scalar_tensor(number, dtype=torch.int64).item()
    if is_size:
        torch._check(symbol >= 0)
    _examples(number.node.shape_env)[symbol.node.expr] = in_example(number.node)
    return symbol


def _is_rounded_twice(real: Any) -> bool:
    """Whether a quotient by a size goes into further arithmetic."""
    quotients = real.atoms(FloatTrueDiv, IntTrueDiv) - {real}
    return any(x.args[1].free_symbols for x in quotients)


def _fraction(real: Any) -> tuple[Any, Any] | None:
    """An integer, over a positive number."""
    is_quotient = isinstance(real, FloatTrueDiv | IntTrueDiv)
    top, bottom = map(_integer, real.args if is_quotient else (real, sympy.S.One))
    is_plain = top is not None and bottom is not None and bottom.is_number and bottom > 0
    return (top, bottom) if is_plain else None


def _integer(real: Any) -> Any:
    """None unless it is sure to be whole."""
    if real.is_Float:
        return sympy.Integer(real) if float(real).is_integer() else None
    if isinstance(real, ToFloat):
        return real.args[0]
    if real.is_Add or real.is_Mul:
        parts = [_integer(x) for x in real.args]
        return None if None in parts else real.func(*parts)
    return real if real.is_integer else None
