"""Replaces a library's functions for a while, and only for the thread that is tracing."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from torch._dynamo.convert_frame import compile_lock

Function = Callable[..., Any]

# Whoever changes what the whole process sees holds this, so that changes are undone in order. It is
# Dynamo's own, since an export may run Dynamo, and Dynamo an export.
ONE_TRACE_AT_A_TIME = compile_lock


@contextlib.contextmanager
def replaced(owner: Any, name: Any, form: Function) -> Iterator[None]:
    """An attribute of a module or a class, or an entry of a dict. It need not have been there."""
    is_table = isinstance(owner, dict)
    put = owner.__setitem__ if is_table else functools.partial(setattr, owner)
    remove = owner.__delitem__ if is_table else functools.partial(delattr, owner)
    with ONE_TRACE_AT_A_TIME:
        original = (owner if is_table else vars(owner)).get(name)
        put(name, _in_this_thread(form, original or form))
        try:
            yield
        finally:
            put(name, original) if original else remove(name)


@contextlib.contextmanager
def standing_in(forms: Mapping[Function, Function]) -> Iterator[None]:
    """For functions that models import by name, so it is their code that is replaced."""
    with ONE_TRACE_AT_A_TIME, contextlib.ExitStack() as undo:
        for function, form in forms.items():
            code = function.__code__
            original = FunctionType(code, function.__globals__, None, function.__defaults__)
            original.__kwdefaults__ = function.__kwdefaults__
            undo.callback(setattr, function, "__code__", code)
            function.__code__ = linked(_forward.__code__, "form", _in_this_thread(form, original))
        yield


def linked(code: CodeType, name: str, value: Any) -> CodeType:
    """With `value` for the string constant `name`. So it needs no globals of its own."""

    def link(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return linked(constant, name, value)
        return value if isinstance(constant, str) and constant == name else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _in_this_thread(form: Function, original: Function) -> Function:
    thread = threading.get_ident()

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (form if threading.get_ident() == thread else original)(*args, **kwargs)

    return choose


def _forward(*args: Any, **kwargs: Any) -> Any:
    form: Any = "form"
    return form(*args, **kwargs)
