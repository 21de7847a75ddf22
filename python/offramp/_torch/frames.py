"""Finds the model's own code among the frames of a trace."""

import contextlib
import linecache
import os
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FrameType

import torch

_OURS = os.path.dirname(os.path.dirname(__file__))
_PLUMBING = (os.path.dirname(torch.__file__) + os.sep, _OURS + os.sep, contextlib.__file__)


@dataclass(frozen=True)
class Line:
    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f"{self.file}:{self.number}" + (f": {source}" if source else "")


def is_models(code: CodeType) -> bool:
    return not code.co_filename.startswith(_PLUMBING)


def calling_frame() -> FrameType | None:
    """The model's innermost, of those that are running."""
    return next((frame for frame, _ in traceback.walk_stack(None) if is_models(frame.f_code)), None)


def calling_line() -> Line | None:
    return _first_line(traceback.walk_stack(None))


def failing_line(error: BaseException) -> Line | None:
    return _first_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_line(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    lines = (Line(x.f_code.co_filename, number) for x, number in frames if is_models(x.f_code))
    return next(lines, None)
