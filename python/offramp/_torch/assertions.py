"""Traces a model's assertions about tensors as nodes, which keep their messages and do not wait."""

import contextlib
import os
from typing import Any

import torch
from torch._subclasses import FakeTensor

from offramp._torch import frames
from offramp._torch.stand_ins import standing_in


def as_nodes() -> contextlib.AbstractContextManager[None]:
    return standing_in({torch._assert: _assert, torch._check_tensor_all_with: _check_all})


def expect(condition: Any, message: str) -> None:
    line = frames.calling_line()
    place = f"({os.path.basename(line.file)}:{line.number})" if line else ""
    torch._assert_async(condition, f"{message} {place}".strip())


def _assert(condition: Any, message: str) -> None:
    if isinstance(condition, FakeTensor):
        expect(condition, message)
    elif isinstance(condition, torch.SymBool) and condition.node.hint is None:
        torch._check(condition, lambda: message)
    elif not condition:
        raise AssertionError(message)


def _check_all(_kind: Any, cond: Any, message: Any = None) -> None:
    """A message that has variables in it would need their values."""
    code = getattr(message, "__code__", None)
    is_literal = code is not None and not code.co_names and not code.co_freevars
    expect(cond.all(), str(message()) if is_literal else "")
