"""Writes the ONNX graph. Nothing here knows of TVM."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (It teaches NumPy the names of the narrow types.)
import numpy as np
import onnx
from onnx import helper, numpy_helper

from offramp._core import Error

OPSET = 28


@dataclass(frozen=True)
class Tensor:
    """An ONNX value, and what Relax knows of its type. An extent that is not fixed is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, axis: int) -> int:
        """Counts a negative axis from the end."""
        if not -self.rank <= axis < self.rank:
            raise Error(f"the axis {axis} is out of range for rank {self.rank}")
        return axis % self.rank


# A str names an ONNX value. The importer evaluates arithmetic on sizes while it compiles.
Operand: TypeAlias = Tensor | str
Size: TypeAlias = int | str
Scalar: TypeAlias = float | str


@dataclass(frozen=True)
class Source:
    """The place in the module that reports and errors give for a node."""

    name: str
    op: str
    function: str = ""
    location: str = ""

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.op, self.location]))
        return f'node "{self.name}" ({details})'


class Names:
    """Makes names distinct, since Relax tells variables apart by identity."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 0
        return name


def name_of(x: Operand) -> str:
    return x if isinstance(x, str) else x.name


def is_float(dtype: str) -> bool:
    return "float" in dtype


def element_type(dtype: str) -> int:
    try:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    except (TypeError, ValueError):
        raise Error(f"the element type {dtype} is not supported") from None


class Graph:
    def __init__(self) -> None:
        self.model = helper.make_model(
            onnx.GraphProto(name="relax"), opset_imports=[helper.make_opsetid("", OPSET)]
        )
        self.names = Names()
        self._target = self.model.graph
        self.source = Source("", "")

    @contextmanager
    def at(self, source: Source) -> Iterator[None]:
        """Attributes the nodes written inside to `source`, and the errors too."""
        outer, self.source = self.source, source
        try:
            yield
        except Error as error:
            raise Error(f"{source}: {error}") from None
        finally:
            self.source = outer

    @contextmanager
    def nested(self) -> Iterator[onnx.GraphProto]:
        """Writes to a graph of its own, which may use the values around it."""
        outer, self._target = self._target, onnx.GraphProto(name=self.names.fresh("%graph"))
        try:
            yield self._target
        finally:
            self._target = outer

    def add_input(self, name: str, dtype: str, shape: Sequence[int | str | None]) -> str:
        name = self.names.fresh(name)
        self._target.input.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def add_weight(self, name: str, array: np.ndarray[Any, Any]) -> Tensor:
        element_type(array.dtype.name)
        name = self.names.fresh(name)
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(name, array.dtype.name, array.shape)

    def add_output(self, name: str, x: Operand) -> None:
        name = self.names.fresh(name)
        self._add_node("Identity", [x], [name], {})
        self._target.output.add(name=name)

    def emit(self, op: str, /, *inputs: Operand, **attributes: Any) -> str:
        return self.emit_several(op, 1, *inputs, **attributes)[0]

    def emit_several(
        self, op: str, count: int, /, *inputs: Operand, **attributes: Any
    ) -> tuple[str, ...]:
        outputs = tuple(self.names.fresh("%") for _ in range(count))
        self._add_node(op, inputs, outputs, attributes)
        return outputs

    def constant(self, value: float | Sequence[float], dtype: str = "int64") -> str:
        element_type(dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(dtype)
        return self.emit("Constant", value=numpy_helper.from_array(array))

    def cast(self, x: Operand | float, dtype: str) -> str:
        if not isinstance(x, Tensor | str):
            return self.constant(x, dtype)
        return self.emit("Cast", x, to=element_type(dtype), saturate=0)

    def size(self, size: Operand | int) -> str:
        return self.cast(size, "int64")

    def sizes(self, sizes: Sequence[Size]) -> str:
        """A vector of them."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.constant(fixed)
        return self.emit("Concat", *(self.unsqueeze(self.size(x), [0]) for x in sizes), axis=0)

    def entries(self, vector: Operand, count: int) -> tuple[str, ...]:
        return tuple(self.emit("Gather", vector, self.constant(index)) for index in range(count))

    def extent(self, x: Tensor, axis: int) -> Size:
        fixed = x.shape[axis]
        if fixed is not None:
            return fixed
        return self.emit("Gather", self.emit("Shape", x), self.constant(axis))

    def extents(self, x: Tensor) -> tuple[Size, ...]:
        return tuple(self.extent(x, axis) for axis in range(x.rank))

    def require_equal(self, found: Size, needed: Size, what: str) -> None:
        """Fails now if both are fixed, and else has the compiler or each call check it."""
        if found == needed:
            return
        if isinstance(found, int) and isinstance(needed, int):
            raise Error(f"{what} must be {needed}, but is {found}")
        # ONNX has no assertion, but the parts of a split must add up to the whole.
        self.emit("Split", self.full([found], 0, "bool"), self.sizes([needed]))

    def iota(self, count: Size) -> str:
        return self.emit("Range", self.size(0), self.size(count), self.size(1))

    def full(self, shape: Sequence[Size], value: Operand | float, dtype: str) -> str:
        return self.emit("Expand", self.cast(value, dtype), self.sizes(shape))

    def reshape(self, x: Operand, shape: Sequence[Size]) -> str:
        return self.emit("Reshape", x, self.sizes(shape), allowzero=1)

    def flatten(self, x: Operand) -> str:
        return self.reshape(x, [self.emit("Size", x)])

    def unsqueeze(self, x: Operand, axes: Sequence[int]) -> str:
        return self.emit("Unsqueeze", x, self.constant(axes)) if axes else name_of(x)

    def along_axis(self, vector: Operand, axis: int, rank: int) -> str:
        return self.unsqueeze(vector, [other for other in range(rank) if other != axis])

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """Axis i of the result is axis `order[i]` of `x`."""
        name = self.emit("Transpose", x, perm=list(order)) if order else x.name
        return Tensor(name, x.dtype, tuple(x.shape[axis] for axis in order))

    def transpose_back(self, x: Operand, order: Sequence[int]) -> str:
        """Undoes `transpose`."""
        return self.emit("Transpose", x, perm=[order.index(axis) for axis in range(len(order))])

    def _add_node(
        self, op: str, inputs: Iterable[Operand], outputs: Sequence[str], attributes: dict[str, Any]
    ) -> None:
        source = self.source
        node = helper.make_node(op, list(map(name_of, inputs)), outputs, source.name, **attributes)
        node.metadata_props.add(key="offramp.op", value=source.op)
        node.metadata_props.add(key="offramp.module", value=source.function)
        node.metadata_props.add(key="offramp.location", value=source.location)
        self._target.node.append(node)
