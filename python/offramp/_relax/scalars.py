"""TVM's scalar expressions, in which Relax writes its sizes."""

from collections.abc import Callable
from typing import Any

from tvm.ir import Call, prim

from offramp._core import Error
from offramp._relax.graph import Graph, Scalar, is_float

_BINARY = {
    prim.Add: "Add",
    prim.And: "And",
    prim.Div: "Div",
    prim.EQ: "Equal",
    prim.GE: "GreaterOrEqual",
    prim.GT: "Greater",
    prim.LE: "LessOrEqual",
    prim.LT: "Less",
    prim.Max: "Max",
    prim.Min: "Min",
    prim.Mul: "Mul",
    prim.Or: "Or",
    prim.Sub: "Sub",
}


def dtype_of(type_: Any) -> str:
    """The element type of a tensor's type or a scalar's."""
    if type_.dtype is None:
        raise Error(f"the element type of {type_} is not known")
    return str(type_.dtype)


def evaluate(graph: Graph, expression: Any, leaf: Callable[[Any], Scalar]) -> Scalar:
    """`leaf` gives the value of any part that is neither a number nor arithmetic."""

    def operand(part: Any) -> str:
        return graph.cast(evaluate(graph, part, leaf), dtype_of(part.ty))

    match expression:
        case prim.IntImm():
            return int(expression.value)
        case prim.FloatImm():
            return float(expression.value)
        case _ if type(expression) in _BINARY:
            op = _BINARY[type(expression)]
            return graph.emit(op, operand(expression.a), operand(expression.b))
        case prim.Mod() | prim.FloorMod():
            truncates = isinstance(expression, prim.Mod)
            return graph.emit("Mod", operand(expression.a), operand(expression.b), fmod=truncates)
        case prim.FloorDiv():
            x, y = operand(expression.a), operand(expression.b)
            if is_float(dtype_of(expression.ty)):
                return graph.emit("Floor", graph.emit("Div", x, y))
            return graph.emit("Div", graph.emit("Sub", x, graph.emit("Mod", x, y)), y)
        case prim.NE():
            equal = graph.emit("Equal", operand(expression.a), operand(expression.b))
            return graph.emit("Not", equal)
        case prim.Not():
            return graph.emit("Not", operand(expression.a))
        case prim.Cast():
            return graph.cast(operand(expression.value), dtype_of(expression.ty))
        case prim.Select():
            parts = [expression.condition, expression.true_value, expression.false_value]
            return graph.emit("Where", *map(operand, parts))
        case Call() if getattr(expression.op, "name", None) == "prim.if_then_else":
            return graph.emit("Where", *map(operand, expression.args))
    return leaf(expression)
