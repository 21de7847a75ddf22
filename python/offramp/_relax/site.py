"""One call of an operator, as its translator sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import tvm_ffi
from tvm.ir import prim

from offramp._core import Error
from offramp._relax import values
from offramp._relax.graph import Graph, Scalar, Size, Tensor
from offramp._relax.scalars import dtype_of
from offramp._relax.values import Value

T = TypeVar("T")


class Site:
    """Keeps track of what is read, since whatever is not could have changed the result."""

    def __init__(self, graph: Graph, call: Any, arguments: Sequence[Value]) -> None:
        self.type = call.ty
        self.argument_count = len(arguments)
        self._graph = graph
        self._call = call
        self._arguments = arguments
        fields = () if call.attrs is None else type(call.attrs).__tvm_ffi_type_info__.fields
        self._unread_attributes = {field.name for field in fields}
        self._unread_arguments = set(range(len(arguments)))

    @property
    def dtype(self) -> str:
        """That of the result. Relax has worked any `dtype` or `out_dtype` attribute into it."""
        self.ignore("dtype", "out_dtype")
        return dtype_of(self.type)

    def value(self, index: int) -> Value:
        if index >= self.argument_count:
            raise Error(f"argument {index} is missing")
        self._unread_arguments.discard(index)
        return self._arguments[index]

    def tensor(self, index: int) -> Tensor:
        """A scalar counts as a tensor of rank 0."""
        value = self.value(index)
        if isinstance(value, int | float | str):
            dtype = dtype_of(self._call.args[index].ty)
            return Tensor(self._graph.cast(value, dtype), dtype, ())
        return values.as_tensor(value)

    def tensors(self, index: int) -> list[Tensor]:
        value = self.value(index)
        return [values.as_tensor(x) for x in (value if isinstance(value, tuple) else [value])]

    def scalar(self, index: int) -> Scalar:
        return values.as_scalar(self.value(index))

    def size(self, index: int) -> Size:
        return values.as_size(self.value(index))

    def sizes(self, index: int) -> list[Size]:
        return [values.as_size(size) for size in values.as_tuple(self.value(index))]

    def attribute(self, name: str) -> Any:
        """Its value in Python's own types, or None if it is not set."""
        self.ignore(name)
        try:
            return _plain(getattr(self._call.attrs, name))
        except AttributeError:
            raise Error(f'the attribute "{name}" is missing') from None

    def choice(self, name: str, choices: Mapping[Any, T]) -> T:
        value = self.attribute(name)
        if value not in choices:
            raise Error(f"{name}={value!r} is not supported")
        return choices[value]

    def ignore(self, *names: str) -> None:
        self._unread_attributes.difference_update(names)

    def expect_all_read(self) -> None:
        if self._unread_attributes:
            raise Error(f'the attribute "{min(self._unread_attributes)}" is not supported')
        if self._unread_arguments:
            raise Error(f"argument {min(self._unread_arguments)} is not supported")


Translator: TypeAlias = Callable[[Graph, Site], Value]


def _plain(value: Any) -> Any:
    match value:
        case prim.IntImm() | prim.FloatImm():
            return value.value
        case tvm_ffi.Array():
            return [_plain(entry) for entry in value]
        case str():
            return str(value)
    return value
