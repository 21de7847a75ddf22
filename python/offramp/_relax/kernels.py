"""TIR functions that are one formula for each element of their result.

TVM's ONNX front end writes these, and not Relax operators, for Clip, Pad and Tile.
"""

from collections.abc import Sequence
from typing import Any

from tvm import ir, s_tir, tirx
from tvm.ir import prim
from tvm_ffi import structural_equal

from offramp._core import Error
from offramp._relax import scalars, values
from offramp._relax.graph import Graph, Scalar
from offramp._relax.values import Value, Variables


def translate(graph: Graph, function: Any, arguments: Sequence[Value]) -> str:
    """The function's last parameter is its result."""
    *parameters, result = function.params
    axes, store = _only_store(function.body, result.ty.shape)
    if len(parameters) != len(arguments) or not store.buffer.same_as(result):
        raise Error("it has several results")
    if not _are(store.indices, axes):
        raise Error("it does not write each element in its own place")
    variables: Variables = {}
    values.bind(graph, variables, list(zip(parameters, arguments, strict=True)))
    formula = _Formula(graph, variables, dict(zip(axes, result.ty.shape, strict=True)))
    return graph.full(formula.shape, formula.evaluate(store.value), scalars.dtype_of(result.ty))


def _are(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(structural_equal, these, those))


def _only_store(statement: Any, shape: Sequence[Any]) -> tuple[list[Any], Any]:
    """The variables that run over `shape`, and the one statement inside their loops."""
    axes, extents = [], []
    while not isinstance(statement, tirx.BufferStore):
        if isinstance(statement, tirx.For) and _is_plain_loop(statement):
            axes.append(statement.loop_var)
            extents.append(statement.extent)
            statement = statement.body
        elif isinstance(statement, s_tir.SBlockRealize) and _is_plain_block(statement, axes):
            axes = [axis.var for axis in statement.block.iter_vars]
            statement = statement.block.body
        else:
            raise Error("it is more than one formula in plain loops")
    if not _are(extents, shape):
        raise Error("its loops do not run over just the elements of its result")
    return axes, statement


def _is_number(expression: Any, number: int) -> bool:
    return isinstance(expression, prim.IntImm) and expression.value == number


def _is_plain_loop(loop: Any) -> bool:
    return _is_number(loop.min, 0) and (loop.step is None or _is_number(loop.step, 1))


def _is_plain_block(realize: Any, axes: Sequence[Any]) -> bool:
    is_unconditional = _is_number(realize.predicate, 1) and realize.block.init is None
    return is_unconditional and _are(realize.iter_values, axes)


class _Formula:
    """Evaluates an expression for all elements at once. Each axis's variable is then a range."""

    def __init__(self, graph: Graph, variables: Variables, extents: dict[Any, Any]) -> None:
        self._graph = graph
        self._variables = variables
        self._extents = extents
        self._axes = {var: axis for axis, var in enumerate(extents)}
        self.shape = [
            values.as_size(scalars.evaluate(graph, x, self._size)) for x in extents.values()
        ]

    def evaluate(self, expression: Any) -> Scalar:
        return scalars.evaluate(self._graph, expression, self._element)

    def _size(self, expression: Any) -> Scalar:
        if expression not in self._variables:
            raise Error(f"it computes {expression}")
        return values.as_scalar(self._variables[expression])

    def _element(self, expression: Any) -> Scalar:
        if isinstance(expression, ir.TensorLoad) and expression.source in self._variables:
            return self._load(expression.source, expression.indices)
        if expression not in self._axes:
            return self._size(expression)
        axis = self._axes[expression]
        return self._graph.along_axis(self._graph.iota(self.shape[axis]), axis, len(self.shape))

    def _load(self, buffer: Any, indices: Sequence[Any]) -> str:
        graph, x = self._graph, values.as_tensor(self._variables[buffer])
        followed: list[int] = []
        y = x.name
        for axis, index in enumerate(indices):
            positions, follows = self._positions(index)
            followed += follows
            if index not in self._extents or not _are(
                [self._extents[index]], [buffer.ty.shape[axis]]
            ):
                # A read out of bounds is one that a condition, as in padding, throws away.
                last = graph.emit("Sub", graph.size(graph.extent(x, axis)), graph.size(1))
                inside = graph.emit("Clip", positions, graph.size(0), last)
                y = graph.emit("Gather", y, graph.flatten(inside), axis=axis)
        if followed != sorted(set(followed)):
            raise Error(f'it reads "{buffer.name}" with its axes in another order')
        return graph.reshape(y, [n if i in followed else 1 for i, n in enumerate(self.shape)])

    def _positions(self, index: Any) -> tuple[str, list[int]]:
        """The values of an index, and the axis of the result that it follows, if any."""
        follows: set[int] = set()

        def leaf(expression: Any) -> Scalar:
            if expression not in self._axes:
                return self._size(expression)
            follows.add(self._axes[expression])
            return self._graph.iota(self.shape[self._axes[expression]])

        positions = self._graph.cast(scalars.evaluate(self._graph, index, leaf), "int64")
        if len(follows) > 1:
            raise Error(f"the index {index} mixes axes")
        return positions, list(follows)
