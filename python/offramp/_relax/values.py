"""What Relax expressions evaluate to, and how values meet Relax's types."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import ir, relax, tirx
from tvm.ir import prim

from offramp._core import Error
from offramp._relax import scalars
from offramp._relax.graph import Graph, Operand, Scalar, Size, Tensor, name_of
from offramp._relax.scalars import dtype_of


@dataclass(frozen=True)
class Closure:
    name: str
    function: Any
    captured: "Variables"


# A shape is a tuple of sizes, and None is Relax's null.
Value: TypeAlias = Tensor | Scalar | Closure | tuple["Value", ...] | None
Variables: TypeAlias = dict[Any, Value]


def as_tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise Error("it needs a tensor, but is given something else")
    return value


def as_scalar(value: Value) -> Scalar:
    if not isinstance(value, int | float | str):
        raise Error("it needs a scalar, but is given something else")
    return value


def as_size(value: Value) -> Size:
    if not isinstance(value, int | str):
        raise Error("it needs an integer, but is given something else")
    return value


def as_tuple(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple):
        raise Error("it needs a tuple or a shape, but is given something else")
    return value


def rank_of(type_: Any) -> int:
    if type_.ndim < 0:
        raise Error(f"the rank of {type_} is not known")
    return int(type_.ndim)


def stated_extents(type_: Any) -> list[Any]:
    """The expression that a tensor's or a shape's type has for each extent, or else None."""
    if isinstance(type_, tirx.BufferType):
        return list(type_.shape)
    if isinstance(type_, relax.TensorType) and type_.shape is not None:
        type_ = type_.shape.ty
    return list(getattr(type_, "values", None) or [None] * rank_of(type_))


def fixed_extents(type_: Any) -> tuple[int | None, ...]:
    return tuple(x.value if isinstance(x, prim.IntImm) else None for x in stated_extents(type_))


def with_type(graph: Graph, value: Value, type_: Any) -> Value:
    """Gives bare ONNX values the type that Relax inferred for them."""
    match type_:
        case ir.TupleType():
            fields = zip(as_tuple(value), type_.fields, strict=True)
            return tuple(with_type(graph, *field) for field in fields)
        case relax.TensorType() if isinstance(value, Tensor) and type_.ndim < 0:
            return value
        case relax.TensorType() if isinstance(value, Tensor | str):
            return Tensor(name_of(value), dtype_of(type_), fixed_extents(type_))
        case relax.ShapeType() if isinstance(value, Tensor | str):
            return graph.entries(value, rank_of(type_))
        case ir.PrimType() | relax.ShapeType():
            return value
    if isinstance(value, str):
        raise Error("its type is not known\n  hint: relax.transform.Normalize infers types")
    return value


def flatten(graph: Graph, value: Value, type_: Any) -> list[Operand]:
    """The tensors in a value. A shape makes a vector, and a scalar a tensor of rank 0."""
    match type_:
        case ir.TupleType():
            fields = zip(as_tuple(value), type_.fields, strict=True)
            return [x for field in fields for x in flatten(graph, *field)]
        case relax.ShapeType():
            return [graph.sizes([as_size(size) for size in as_tuple(value)])]
        case ir.PrimType():
            return [graph.cast(as_scalar(value), dtype_of(type_))]
    return [] if value is None else [as_tensor(value)]


def unflatten(graph: Graph, names: Iterator[str], type_: Any) -> Value:
    if isinstance(type_, ir.TupleType):
        return tuple(unflatten(graph, names, field) for field in type_.fields)
    return with_type(graph, next(names, ""), type_)


def bind(graph: Graph, variables: Variables, pairs: Sequence[tuple[Any, Value]]) -> None:
    """Defines each variable and the new sizes in its type, and checks the rest of its type."""
    extents = [x for var, value in pairs for x in _match(graph, value, var.ty, f'"{var.name}"')]
    variables.update(pairs)
    # A size may be used, as in (2 * n, n), before the extent that defines it.
    for stated, found, _ in extents:
        if isinstance(stated, ir.Var):
            variables.setdefault(stated, found)

    def size_named(size: Any) -> Scalar:
        if size not in variables:
            raise Error(f"the size {size} is not an extent of any input")
        return as_scalar(variables[size])

    for stated, found, what in extents:
        graph.require_equal(found, as_size(scalars.evaluate(graph, stated, size_named)), what)


def _match(graph: Graph, value: Value, type_: Any, what: str) -> Iterator[tuple[Any, Size, str]]:
    """Yields each extent that the type states, with the value's own and words for it."""
    if isinstance(type_, ir.TupleType):
        fields = as_tuple(value)
        if len(fields) != len(type_.fields):
            raise Error(f"{what} must have {len(type_.fields)} fields, but has {len(fields)}")
        for index, field in enumerate(fields):
            yield from _match(graph, field, type_.fields[index], f"field {index} of {what}")
        return
    if isinstance(type_, relax.TensorType | tirx.BufferType):
        x = as_tensor(value)
        if type_.dtype is not None and x.dtype != dtype_of(type_):
            raise Error(f"{what} must be {dtype_of(type_)}, but is {x.dtype}")
        sizes = graph.extents(x)
    elif isinstance(type_, relax.ShapeType):
        sizes = tuple(as_size(size) for size in as_tuple(value))
    else:
        return
    if not isinstance(type_, tirx.BufferType) and type_.ndim < 0:
        return
    extents = stated_extents(type_)
    if len(sizes) != len(extents):
        raise Error(f"{what} must have rank {len(extents)}, but has rank {len(sizes)}")
    for axis, stated in enumerate(extents):
        if stated is not None:
            yield stated, sizes[axis], f"axis {axis} of {what}"
