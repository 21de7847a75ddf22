"""Replaces a library's function for a while, also where it was imported by name."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

Function = Callable[..., Any]


@contextlib.contextmanager
def standing_in(forms: Mapping[Function, Function]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for function, form in forms.items():
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = linked(_forward.__code__, "form", form)
        yield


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
