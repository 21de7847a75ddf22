"""Runs a function under Dynamo, and steps in each time that Dynamo traces a frame.

So the settings, the marks on sizes and the bookkeeping cost a call that is compiled nothing.
"""

import builtins
import contextlib
import functools
import threading
import types
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.types import ConvertFrameReturn, FrameAction
from torch._dynamo.utils import counters

from offramp import _core
from offramp._optimize.compiler import Compiler
from offramp._report import Work
from offramp._torch.recurrent import recurrent_layers_hidden

_MAX_VERSIONS = 32
_MARKS = "_dynamo_weak_dynamic_indices"
_IMAGE_RANK = 4
_MAX_OBJECTS = 10_000

# The classes that have a method on which Dynamo has given up, which holds for the whole process.
UNTRACED: "weakref.WeakSet[type]" = weakref.WeakSet()


@dataclass
class _Call:
    """What has come of tracing in one call. None of it holds if the call then raises, since bad
    arguments also make Dynamo give up."""

    progress: _core.Progress
    skipped: dict[Any, Any] = field(default_factory=dict)  # Dynamo's strategy, by the code.
    notes: list[Callable[[], object]] = field(default_factory=list)

    def conclude(self) -> None:
        for note in self.notes:
            note()
        for code, strategy in self.skipped.items():
            set_code_exec_strategy(code, strategy)


class _Thread(threading.local):
    call: _Call | None = None


def _enter(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class TracedFunction:
    """`on_untraced` is called each time that `UNTRACED` has grown."""

    def __init__(self, name: str, compiler: Compiler, on_untraced: Callable[[], None]) -> None:
        self._name, self._compiler = name, compiler
        self._on_untraced = weakref.WeakMethod(on_untraced)  # Dynamo may keep this for good.
        self._thread = _Thread()
        context = torch._dynamo.optimize(compiler.backend)
        if hasattr(context, "callback"):  # TORCHDYNAMO_DISABLE takes it away.
            self._convert = context.callback
            context.callback = functools.partial(self._trace)
            context.callback._torchdynamo_orig_backend = self._convert
        # Dynamo keeps what it has compiled with the code and its globals, so these are new.
        code = _enter.__code__.replace(co_name=name)
        scope = {"__name__": __name__, "__builtins__": vars(builtins)}
        self._compiled = context(types.FunctionType(code, scope))

    def __call__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            result = self._compiled(function, args, kwargs)
        finally:
            if (call := self._thread.call) is not None:
                self._thread.call = None
                call.progress.close()
        if call is not None:
            call.conclude()
        return result

    def _trace(self, frame: Any, *rest: Any) -> Any:
        if self._thread.call is None:
            self._thread.call = _Call(_core.Progress(f"optimizing {self._name}"))
        call, code = self._thread.call, frame.f_code
        if code in call.skipped:
            return ConvertFrameReturn(call.skipped[code], apply_to_code=False)
        source = "" if code.co_filename == __file__ else f"{code.co_filename}:{code.co_firstlineno}"
        work = Work(code.co_name, "python", source=source)
        known, failure = _reasons_so_far(), None
        try:
            with _settings(), recurrent_layers_hidden(), _marked_dynamic(frame.f_locals):
                result = self._convert(frame, *rest)
        except TorchDynamoException as error:
            result, failure = ConvertFrameReturn(), _headline(str(error))
        if result.frame_exec_strategy.cur_action == FrameAction.RUN_ONLY:
            failure = "its arguments or its module have changed too often to compile it again"
        is_compiled = result.guarded_code is not None
        cause = next(iter(_reasons_so_far() - known), None)
        if failure is not None:
            call.notes.append(functools.partial(self._compiler.give_up, work, failure))
        elif cause is not None:
            effect = "a graph ends in it" if is_compiled else "only what it calls is compiled"
            reason = f"{effect}, because of this: {_headline(cause)}"
            call.notes.append(functools.partial(self._compiler.leave, [work], reason))
        if is_compiled:
            return result
        owner = type(frame.f_locals.get("self"))
        if (failure or cause) and hasattr(owner, code.co_name) and (notify := self._on_untraced()):
            UNTRACED.add(owner)
            notify()
        call.skipped[code] = result.frame_exec_strategy
        return ConvertFrameReturn(result.frame_exec_strategy, apply_to_code=False)


def tensors_in(root: Any) -> Iterator[tuple[Any, bool]]:
    """With each, whether an object such as a cache holds it. Those of modules are left out."""
    pending = [(root, False)]
    seen: set[int] = set()
    for value, is_held in pending:
        if id(value) in seen or len(seen) > _MAX_OBJECTS:
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            yield value, is_held
        elif isinstance(value, list | tuple | Mapping):
            items = value.values() if isinstance(value, Mapping) else value
            pending += ((item, is_held) for item in items)
        elif not callable(value) and not isinstance(value, types.ModuleType):
            pending += ((item, True) for item in getattr(value, "__dict__", {}).values())


def _settings() -> Any:
    limit = max(_MAX_VERSIONS, torch._dynamo.config.recompile_limit)
    return torch._dynamo.config.patch(recompile_limit=limit, skip_nnmodule_hook_guards=False)


@contextlib.contextmanager
def _marked_dynamic(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Kernels for images are faster at one height and width, so those, like numbers, become
    dynamic only once they have changed."""
    marked = []
    for tensor, is_held in tensors_in(list(arguments.values())):
        is_weight = isinstance(tensor, torch.nn.Parameter)
        if not is_weight and not hasattr(tensor, _MARKS):
            is_image = tensor.dim() >= _IMAGE_RANK and tensor.is_floating_point() and not is_held
            setattr(tensor, _MARKS, {0} if is_image else set(range(tensor.dim())))
            marked.append(tensor)
    try:
        yield
    finally:
        for tensor in marked:
            vars(tensor).pop(_MARKS, None)


def _reasons_so_far() -> Counter[str]:
    return Counter(counters["graph_break"]) + Counter(counters["unimplemented"])


def _headline(message: str) -> str:
    return message.strip().partition("\n")[0]
