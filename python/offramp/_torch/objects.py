"""The Python objects in which a model can keep state from one call to the next."""

import collections
import contextlib
import functools
import itertools
import operator
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

# A longer container or array is data. Only its length is watched.
_MAX_ITEMS = 100_000
_LIBRARIES = (sys.stdlib_module_names | {"numpy", "offramp", "sympy", "torch"}) - {"test"}
_ATOMS = (bool, bytes, complex, float, int, str, type(None), np.generic, torch.device, torch.dtype)
_SYMBOLIC = (torch.SymBool, torch.SymFloat, torch.SymInt)
_LEAVES = (*_ATOMS, *_SYMBOLIC, torch.Tensor)
_METHODS = (types.FunctionType, classmethod, property, staticmethod)
_ABSENT = object()

Items = dict[Any, Any]


@dataclass(frozen=True)
class _Holder:
    """A part of an object that holds other objects, or numbers, by key."""

    label: str
    read: Callable[[], Items]
    write: Callable[[Items], object] = lambda items: None


class Snapshot:
    """What can be reached from `roots`: attributes, items, and the globals and closures that code
    names. It does not look into PyTorch's, NumPy's or Python's own classes and functions."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.values: dict[str, Any] = dict(roots)  # By path.
        self._slots: dict[str, tuple[Any, _Holder, Any]] = {}  # The owner, and the key in it.
        self._saved: list[tuple[_Holder, Items]] = []
        seen = set()
        pending = collections.deque(roots.items())
        # A method is followed once some code that is reached has its name.
        named = {"__call__", "forward"}
        unnamed: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
        while pending:
            path, value = pending.popleft()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if type(value) is types.FunctionType:
                for name in _names_in(value.__code__):
                    named.add(name)
                    pending.extend(unnamed.pop(name, ()))
            for holder in _holders(value):
                items = holder.read()
                self._saved.append((holder, items))
                for key, item in items.items():
                    place = holder.label.format(path=path, key=_label(key))
                    self.values[place], self._slots[place] = item, (value, holder, key)
                    if isinstance(value, type) and isinstance(item, _METHODS) and key not in named:
                        unnamed[key].append((place, item))
                    elif not isinstance(item, _LEAVES):
                        pending.append((place, item))

    def tensors(self) -> dict[str, Any]:
        return {path: x for path, x in self.values.items() if isinstance(x, torch.Tensor)}

    def changes(self, later: "Snapshot") -> list[str]:
        """The paths that lead to something else by then. Objects differ only by their contents."""
        return [
            path
            for path in self.values | later.values
            if not _is_alike(self.values.get(path, _ABSENT), later.values.get(path, _ABSENT))
        ]

    def owner(self, path: str) -> Any:
        return self._slots[path][0] if path in self._slots else None

    def assign(self, path: str, value: Any) -> None:
        _, holder, key = self._slots[path]
        holder.write(holder.read() | {key: value})

    def restore(self) -> None:
        for holder, items in self._saved:
            now = holder.read()
            if list(now) != list(items) or not all(map(_is_same, now.values(), items.values())):
                holder.write(items)


def readable(path: str) -> str:
    """As the model's code would write it."""
    return re.sub(r"\._(?:buffers|modules|parameters)\['([^']*)'\]", r".\1", path)


def _label(key: Any) -> Any:
    return key if isinstance(key, (*_ATOMS, tuple)) else id(key)


def _is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    is_atom = isinstance(one, (*_ATOMS, *_SYMBOLIC)) and type(one) is type(other)
    return is_atom and repr(one) == repr(other)


def _is_alike(one: Any, other: Any) -> bool:
    if isinstance(one, _LEAVES):
        return _is_same(one, other)
    if isinstance(one, types.FunctionType) and isinstance(other, types.FunctionType):
        return one.__code__ is other.__code__
    is_named = isinstance(one, type | types.BuiltinFunctionType)
    return one == other if is_named else type(one) is type(other)


def _is_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _holders(value: Any) -> Iterator[_Holder]:
    if isinstance(value, _LEAVES):
        return
    if isinstance(value, types.FunctionType):
        yield from _function_holders(value)
    elif isinstance(value, type):
        if not _is_library(value.__module__):
            yield _attributes(value, value.__qualname__ + ".{key}", lambda: _class_names(value))
            yield _Holder(value.__qualname__ + ".__bases__[{key}]", _numbered(value.__bases__))
    elif isinstance(value, types.MethodType):
        yield _attributes(value, "{path}.{key}", lambda: ["__func__", "__self__"])
    elif isinstance(value, functools.partial):
        yield _attributes(value, "{path}.{key}", lambda: ["func", "args", "keywords"])
    elif isinstance(value, classmethod | staticmethod):
        yield _attributes(value, "{path}.{key}", lambda: ["__func__"])
    elif isinstance(value, property):
        yield _attributes(value, "{path}.{key}", lambda: ["fget", "fset"])
    elif not isinstance(value, types.ModuleType):
        yield from _item_holders(value)
        yield from _instance_holders(value)


def _item_holders(value: Any) -> Iterator[_Holder]:
    is_sized = isinstance(value, dict | list | tuple | set | bytearray | collections.deque)
    if is_sized and len(value) > _MAX_ITEMS:
        yield _Holder("len({path})", lambda: {0: len(value)})
    elif isinstance(value, dict):
        yield _Holder("{path}[{key!r}]", lambda: dict(dict.items(value)), _refill(value))
    elif isinstance(value, set):
        yield _Holder("{path}[{key!r}]", lambda: {x: x for x in value}, _refill(value))
    elif is_sized:
        yield _Holder("{path}[{key}]", _numbered(value), _refill(value))
    elif isinstance(value, np.ndarray) and value.size <= _MAX_ITEMS and not value.dtype.hasobject:

        def write(items: Items) -> None:
            value[...] = np.frombuffer(items[0], value.dtype).reshape(value.shape)

        yield _Holder("{path}[...]", lambda: {0: value.tobytes()}, write)
    elif isinstance(value, types.GeneratorType):
        yield _Holder("{path}.{key}", lambda: _progress(value))
    elif isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        is_counter = isinstance(value, itertools.count)
        yield _Holder(
            "next({path})", lambda: {0: repr(value) if is_counter else operator.length_hint(value)}
        )


def _instance_holders(value: Any) -> Iterator[_Holder]:
    kind = type(value)
    is_open = isinstance(value, torch.nn.Module | types.SimpleNamespace)
    if _is_library(kind.__module__) and not is_open:
        return
    with contextlib.suppress(AttributeError):
        fields = object.__getattribute__(value, "__dict__")
        yield _Holder("{path}.{key}", lambda: dict(fields), _refill(fields))
    slots = [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
    if slots:
        yield _attributes(value, "{path}.{key}", lambda: [x for x in slots if hasattr(value, x)])
    yield _Holder("type({path})", lambda: {0: kind})


def _function_holders(function: types.FunctionType) -> Iterator[_Holder]:
    code, space = function.__code__, function.__globals__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))

    def read_cells() -> Items:
        items = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):
                items[name] = cell.cell_contents
        return items

    def write_cells(items: Items) -> None:
        for name, item in items.items():
            cells[name].cell_contents = item

    if _is_library(space.get("__name__")):
        # Such as the wrapper that `torch.no_grad()` puts around a method.
        yield _Holder("{path}.{key}", lambda: dict(vars(function)))
        return
    yield _Holder("{path}.<locals>.{key}", read_cells, write_cells)
    yield _Holder("{path}.{key}", lambda: dict(vars(function)), _refill(vars(function)))
    yield _attributes(function, "{path}.{key}", lambda: ["__defaults__", "__kwdefaults__"])
    names = _names_in(code)
    yield _globals(space, names)
    for name in names:
        module = space.get(name)
        if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
            yield _globals(vars(module), names)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *nested)))


def _globals(space: Items, names: tuple[str, ...]) -> _Holder:
    def write(items: Items) -> None:
        for name in names:
            # An import that has happened cannot be taken back.
            if name not in items and not isinstance(space.get(name), types.ModuleType):
                space.pop(name, None)
        space.update(items)

    prefix = re.sub("[{}]", "", str(space.get("__name__", "globals()")))
    return _Holder(prefix + ".{key}", lambda: {x: space[x] for x in names if x in space}, write)


def _class_names(kind: type) -> list[str]:
    """Python itself adds some special names when they are first asked for."""
    return [name for name in vars(kind) if name == "__call__" or not name.startswith("__")]


def _attributes(owner: Any, label: str, names: Callable[[], list[str]]) -> _Holder:
    def read() -> Items:
        if isinstance(owner, type):
            return {name: vars(owner)[name] for name in names()}
        return {name: getattr(owner, name) for name in names()}

    def write(items: Items) -> None:
        now = read()
        for name in now.keys() - items.keys():
            delattr(owner, name)
        for name, item in items.items():
            if now.get(name, _ABSENT) is not item:
                setattr(owner, name, item)

    return _Holder(label, read, write)


def _numbered(sequence: Any) -> Callable[[], Items]:
    return lambda: dict(enumerate(sequence))


def _refill(container: Any) -> Callable[[Items], None]:
    def write(items: Items) -> None:
        if isinstance(container, dict):
            for key in container.keys() - items.keys():
                del container[key]
            for key, item in items.items():
                container[key] = item
        elif not isinstance(container, tuple):
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(items.values())

    return write


def _progress(generator: Any) -> Items:
    frame = generator.gi_frame
    return {} if frame is None else {"gi_frame.f_lasti": frame.f_lasti, **frame.f_locals}
