"""Replaces a library's function for a while, also where it was imported by name."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

Function = Callable[..., Any]


@contextlib.contextmanager
def standing_in(forms: Mapping[Function, Function]) -> Iterator[None]:
    """Other threads still get the originals."""
    with contextlib.ExitStack() as undo:
        for function, form in forms.items():
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = linked(_forward.__code__, "form", _in_this_thread(form, function))
        yield


def _in_this_thread(form: Function, function: Any) -> Function:
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    thread = threading.get_ident()

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (form if threading.get_ident() == thread else original)(*args, **kwargs)

    return choose


def linked(code: CodeType, name: str, value: Any) -> CodeType:
    """With `value` for the string constant `name`. So it needs no globals of its own."""

    def link(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return linked(constant, name, value)
        return value if isinstance(constant, str) and constant == name else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _forward(*args: Any, **kwargs: Any) -> Any:
    form: Any = "form"
    return form(*args, **kwargs)
