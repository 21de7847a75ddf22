"""Refuses a call in which it matters where an input lies: a program sees only its elements."""

import math
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from offramp import _core

# How hard NumPy may try to tell that two arrays have no element in common.
_MAX_WORK: Any = 100_000


@dataclass(frozen=True, slots=True)
class Extent:
    """Where the elements of an array or a tensor are. Strides are in elements."""

    address: int
    width: int
    shape: Sequence[int]
    strides: Sequence[int]

    @staticmethod
    def of(value: Any) -> "Extent | None":
        """None for what is empty, or does not say."""
        if hasattr(value, "data_ptr"):
            if not value.numel() or value.is_sparse:
                return None
            return Extent(value.data_ptr(), value.element_size(), value.shape, value.stride())
        if isinstance(value, np.ndarray):
            address = value.ctypes.data
        elif (address := getattr(getattr(value, "data", None), "ptr", 0)) == 0:
            return None
        strides = [stride // value.itemsize for stride in value.strides]
        return Extent(address, value.itemsize, value.shape, strides) if value.size else None

    def bounds(self) -> tuple[int, int]:
        low, high = 0, 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            low, high = low + min(stride, 0) * (size - 1), high + max(stride, 0) * (size - 1)
        return self.address + low * self.width, self.address + high * self.width

    def overlaps(self, other: "Extent") -> bool:
        try:
            return bool(np.shares_memory(self._phantom(), other._phantom(), max_work=_MAX_WORK))
        except np.exceptions.TooHardError:
            return True

    def _phantom(self) -> Any:
        """An array at the same addresses, which must never be read."""
        interface = {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"|V{self.width}",
            "shape": tuple(self.shape),
            "strides": tuple(stride * self.width for stride in self.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlapping(extents: Mapping[str, Extent], written: Collection[str]) -> tuple[str, str] | None:
    """One of the `written`, and another that has an element in common with it."""
    reaching: list[tuple[int, str]] = []
    for (low, high), name in sorted((extent.bounds(), name) for name, extent in extents.items()):
        reaching = [entry for entry in reaching if entry[0] > low]
        for _, other in reaching:
            if (name in written or other in written) and extents[name].overlaps(extents[other]):
                return (other, name) if other in written else (name, other)
        reaching.append((high, name))
    return None


class Weights:
    """Where a module's own tensors are, for as long as they live. A program has copies of them."""

    def __init__(self, tensors: Mapping[str, Any], written: Collection[str]) -> None:
        extents = {name: x for name, tensor in tensors.items() if (x := Extent.of(tensor))}
        self._entries = [
            (name, weakref.ref(tensors[name].untyped_storage()), x) for name, x in extents.items()
        ]
        self._bounds = np.array([x.bounds() for x in extents.values()], np.uint64).reshape(-1, 2)
        self._is_written = np.array([name in written for name in extents], bool)
        self.has_state = bool(written)

    def spans(self) -> list[tuple[int, int, bool]]:
        """The bounds of each, and whether it is written."""
        return list(zip(*self._bounds.T.tolist(), self._is_written.tolist(), strict=True))

    def overlapped(self, extent: Extent, is_written: bool) -> str | None:
        """One that has an element in common with `extent`, where either is written."""
        low, high = extent.bounds()
        near = (self._bounds[:, 0] < high) & (self._bounds[:, 1] > low)
        for index in np.flatnonzero(near if is_written else near & self._is_written):
            name, reference, place = self._entries[index]
            storage = reference()
            is_there = (
                storage is not None and 0 <= place.address - storage.data_ptr() < storage.nbytes()
            )
            if is_there and place.overlaps(extent):
                return name
        return None


@dataclass(frozen=True)
class Layout:
    """The example's, for an input whose strides decide what the model computes or writes."""

    shape: list[int]
    strides: list[int]
    offset: int | None
    may_be_copied: bool

    def admits_contiguous(self) -> bool:
        """Whether it fits every contiguous tensor. An export fixes each extent that is 1."""
        row_major = _dense_strides(self.shape, range(len(self.shape)))
        return self.offset is None and _agree(self.shape, self.strides, row_major)

    def fits(self, value: Any) -> bool:
        extent = Extent.of(value)
        shape = np.shape(value) if extent is None else extent.shape
        if len(shape) != len(self.shape) or 0 in shape:
            return True
        if self.offset not in (None, value.storage_offset() if hasattr(value, "data_ptr") else 0):
            return False
        order = sorted(range(len(shape)), key=lambda axis: -self.strides[axis])
        if _agree(self.shape, self.strides, _dense_strides(self.shape, order)):
            needed = _dense_strides(shape, order)
        elif list(shape) == self.shape:
            needed = self.strides
        else:
            return False
        strides = _dense_strides(shape, range(len(shape))) if extent is None else extent.strides
        return _agree(shape, strides, needed)


class MemoryRules:
    """The extension reads the public attributes, and asks only about the calls that they leave in
    doubt."""

    def __init__(
        self,
        written: Collection[str],
        layouts: Mapping[str, Layout],
        weights: Weights | None,
        merged: list[tuple[str, str]],
        identities: Sequence[tuple[str, str, bool]] = (),
    ) -> None:
        self.written = frozenset(written)
        self.layouts = layouts
        self._weights = weights
        self._merged = merged
        self._identities = identities
        compares = bool(merged or identities)
        self._has_writes = bool(written) or (weights is not None and weights.has_state)
        self.has_rules = self._has_writes or compares or bool(layouts)
        self.admits_contiguous = not compares and all(
            x.admits_contiguous() for x in layouts.values()
        )
        self.weight_spans = weights.spans() if weights is not None else []

    def copied(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """With a contiguous copy of each input that the model would write only such a copy of."""
        for name, layout in self.layouts.items():
            if layout.may_be_copied and not layout.fits(x := inputs[name]):
                inputs[name] = x.contiguous() if hasattr(x, "contiguous") else x.copy()
        return inputs

    def check(self, inputs: Mapping[str, Any]) -> None:
        for name, layout in self.layouts.items():
            if name in inputs and not layout.fits(inputs[name]):
                offset = "" if layout.offset is None else f", storage offset {layout.offset}"
                raise _core.Error(
                    f'input "{name}" is not laid out as the example was (shape {layout.shape}, '
                    f"strides {layout.strides}{offset}), and what the model computes or writes "
                    "may depend on that\n"
                    "  hint: pass a tensor that is, or compile with an example like this one"
                )
        for one, other, is_same in self._identities:
            if one in inputs and (inputs[one] is inputs.get(other)) != is_same:
                raise _core.Error(
                    f'the model asks whether "{one}" is "{other}", and was compiled for '
                    f"{'one tensor as both' if is_same else 'two tensors'}\n"
                    "  hint: compile it again, with an example like this call"
                )
        for one, other in self._merged:
            x, y = inputs.get(one), inputs.get(other)
            if x is not y and not _are_equal(x, y):
                raise _core.Error(
                    f'the model was exported with one tensor as both "{one}" and "{other}", so the '
                    "export reads only one of them\n  hint: export it with a clone for each"
                )
        if self._has_writes:
            self._check_overlaps({name: x for name in inputs if (x := Extent.of(inputs[name]))})

    def _check_overlaps(self, extents: dict[str, Extent]) -> None:
        hint = "\n  hint: pass a clone"
        if pair := overlapping(extents, self.written):
            raise _core.Error(
                f'the model writes input "{pair[0]}", which shares memory with "{pair[1]}"{hint}'
            )
        for name, extent in extents.items():
            is_written = name in self.written
            if is_written and _repeats(extent):
                raise _core.Error(f'the model writes input "{name}", whose elements overlap{hint}')
            if self._weights is not None and (
                weight := self._weights.overlapped(extent, is_written)
            ):
                raise _core.Error(
                    f'input "{name}" shares memory with the module\'s "{weight}", '
                    f"and the model writes one of them{hint}"
                )


def _dense_strides(shape: Sequence[int], order: Iterable[int]) -> list[int]:
    """`order` has the axes from the outermost in."""
    axes = list(order)
    return [math.prod(shape[x] for x in axes[axes.index(axis) + 1 :]) for axis in range(len(shape))]


def _agree(shape: Sequence[int], one: Sequence[int], other: Sequence[int]) -> bool:
    return all(size == 1 or x == y for size, x, y in zip(shape, one, other, strict=True))


def _are_equal(one: Any, other: Any) -> bool:
    is_alike = type(one) is type(other) and np.shape(one) == np.shape(other)
    return is_alike and bool((one == other).all() if hasattr(one, "all") else one == other)


def _repeats(extent: Extent) -> bool:
    """Also true of some strides that only interleave."""
    reach = 0
    for stride, size in sorted(zip(map(abs, extent.strides), extent.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False
