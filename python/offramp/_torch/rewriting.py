"""Keeps a size free where the model's Python would fix it for no good reason.

`len`, `int`, `float` and `range` must give Python's own numbers, so an export takes the example's.
A function in which that happens is compiled again from its source, with the forms in `symbolic`,
and the model is traced anew. Its code is put back afterwards.
"""

import ast
import contextlib
import contextvars
import gc
import linecache
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from offramp._torch import frames, symbolic
from offramp._torch.stand_ins import ONE_TRACE_AT_A_TIME, linked
from offramp._torch.syntax import Restater

Result = TypeVar("Result")

_searching: contextvars.ContextVar["Rewriter | None"] = contextvars.ContextVar("_", default=None)


def notice_fixed_size() -> bool:
    """Whether the line that is running will be rewritten, so that this trace does not count."""
    rewriter, frame = _searching.get(), frames.calling_frame()
    return rewriter is not None and frame is not None and rewriter.notice(frame)


def is_trace_void() -> bool:
    rewriter = _searching.get()
    return rewriter is not None and bool(rewriter.noticed)


class Rewriter:
    """On real tensors a restated function does what it did, so other threads may go on using it."""

    def __init__(self) -> None:
        self._lines: dict[CodeType, set[int]] = {}  # That are rewritten, by the original code.
        self._hopeless: set[tuple[CodeType, int]] = set()
        self._originals: dict[FunctionType, CodeType] = {}
        self.noticed: set[tuple[CodeType, int]] = set()  # In the trace that is running.

    def __enter__(self) -> "Rewriter":
        ONE_TRACE_AT_A_TIME.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()
        ONE_TRACE_AT_A_TIME.release()

    def _restore(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code

    def settled(self, trace: Callable[[], Result]) -> Result:
        """What `trace` gives once it finds nothing more to rewrite."""
        try:
            return self._search(trace)
        except Exception as error:
            if not self._originals:
                raise
            # The model may need the number itself, and may do with a size that is fixed.
            self._restore()
            with contextlib.suppress(Exception):
                return trace()
            raise error from error.__cause__

    def notice(self, frame: FrameType) -> bool:
        line = frame.f_lineno
        # A nested function is made anew from the code around it.
        while frame.f_back is not None and frame.f_code in frame.f_back.f_code.co_consts:
            frame = frame.f_back
        originals = (old for x, old in self._originals.items() if x.__code__ is frame.f_code)
        code = next(originals, frame.f_code)
        if (code, line) in self.noticed:
            return True
        lines = self._lines.get(code, set())
        if line in lines or (code, line) in self._hopeless:
            return False
        new = _rewritten(code, lines | {line})
        if new is None or new == _rewritten(code, lines):
            self._hopeless.add((code, line))
            return False
        self._lines[code] = lines | {line}
        self.noticed.add((code, line))
        return True

    def _search(self, trace: Callable[[], Result]) -> Result:
        token = _searching.set(self)
        try:
            while True:
                try:
                    result = trace()
                    if not self.noticed:
                        return result
                except Exception:
                    if not self.noticed:
                        raise
                self._swap({code for code, _ in self.noticed})
                self.noticed.clear()
        finally:
            _searching.reset(token)

    def _swap(self, codes: set[CodeType]) -> None:
        for function in gc.get_referrers(*codes):
            if isinstance(function, FunctionType) and function.__code__ in codes:
                self._originals[function] = function.__code__
        for function, code in self._originals.items():
            if code in codes:
                function.__code__ = _rewritten(code, self._lines[code]) or code


def _rewritten(code: CodeType, lines: set[int]) -> CodeType | None:
    """None unless its source is at hand. All the file is compiled, for the scopes around it."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
        if _counterpart(code, tree) != code:
            return None
        new = _counterpart(code, ast.fix_missing_locations(Restater(lines).visit(tree)))
    except SyntaxError:
        return None
    if new is None or new.co_freevars != code.co_freevars:
        return None
    return linked(new, symbolic.__name__, symbolic)


def _counterpart(code: CodeType, tree: Any) -> CodeType | None:
    place = code.co_qualname, code.co_firstlineno
    module = compile(tree, code.co_filename, "exec", dont_inherit=True)
    return next((x for x in _codes_in(module) if (x.co_qualname, x.co_firstlineno) == place), None)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)
