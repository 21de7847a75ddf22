"""Extents as a port states them: numbers, or expressions such as `floor_div(height + 1, 2)`."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping

_SYMBOL = re.compile(r"\b[^\W\d]\w*\b(?!\()")
_OPERATIONS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    "floor_div": operator.floordiv,
    "min": min,
    "max": max,
}


def symbols_in(extents: Iterable[int | str]) -> set[str]:
    return set(_SYMBOL.findall(" ".join(x for x in extents if isinstance(x, str))))


def evaluate(extent: str, sizes: Mapping[str, int]) -> int:
    if extent in sizes:
        return sizes[extent]
    numeric = _SYMBOL.sub(lambda symbol: str(sizes[symbol[0]]), extent)
    return _value_of(ast.parse(numeric, mode="eval").body)


def _value_of(node: ast.expr) -> int:
    match node:
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_value_of(left), _value_of(right))
        case ast.Call(ast.Name(function), [left, right]):
            return _OPERATIONS[function](_value_of(left), _value_of(right))
        case ast.UnaryOp(ast.USub(), operand):
            return -_value_of(operand)
    return int(ast.literal_eval(node))
