"""A module's `forward`, compiled."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code

from offramp._optimize import recording
from offramp._optimize.adapters import Adapters
from offramp._optimize.compiler import Compiler
from offramp._optimize.frames import UNTRACED, TracedFunction, tensors_in
from offramp._optimize.method import Method, is_watched
from offramp._report import Work


class CompiledForward(Method):
    name = "forward"

    def __init__(self, module: Any, compiler: Compiler) -> None:
        super().__init__(module, compiler)
        self.records = recording.can_record(module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            self._prepare(kwargs)
            return self.original(*args, **kwargs)
        return self._call(args, kwargs)

    def _prepare(self, kwargs: dict[str, Any]) -> None:
        if self.records:
            self._install_recorders(recording.asks_for_records(kwargs))

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _install_recorders(self, is_asked: bool) -> None:
        """Dynamo runs this as it traces."""
        recording.install_recorders(self.module, is_asked)

    @functools.cached_property
    def _traced(self) -> TracedFunction:
        self._cover()
        return TracedFunction(type(self.module).__name__, self.compiler, self._cover)

    def _cover(self) -> None:
        """Dynamo leaves PyTorch's own layers alone where code that it does not trace calls them."""
        for part in self.module.modules():
            for child in callable_children(part, is_deep=True) if type(part) in UNTRACED else ():
                if not isinstance(vars(child).get(self.name), Method):
                    CompiledForward(child, self.compiler).install()

    @functools.cached_property
    def _adapters(self) -> Adapters:
        return Adapters(self.module, merges=not self.compiler.freezes)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.compiler.turn:
            if not is_watched() and not self._needs_gradients(args, kwargs):
                self._prepare(kwargs)
                with self._adapters.hidden(self._adapters.take_scale(kwargs)):
                    return self._traced(self.__wrapped__, args, kwargs)
        return self.original(*args, **kwargs)

    def _needs_gradients(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if not torch.is_grad_enabled():
            return False
        needs = any(x.requires_grad for x in self.module.parameters()) or any(
            x.requires_grad for x, _ in tensors_in((args, kwargs))
        )
        if needs and not self.module.training:
            self.compiler.give_up(
                Work("a call", "forward"),
                "it needs gradients; for inference, call the model under torch.no_grad()",
            )
        return needs


# Where Dynamo has given up on the caller, each would be traced as one function for all modules.
skip_code(Method.original.__code__)
skip_code(CompiledForward.__call__.__code__)


def has_forward(module: Any) -> bool:
    is_script = isinstance(module, torch.jit.ScriptModule)
    return not is_script and type(module).forward is not torch.nn.Module.forward


def callable_children(module: Any, *, is_deep: bool) -> Iterator[Any]:
    """Those that compute with weights. If it `is_deep`, also those in its lists and dicts."""
    for held in module.children():
        # An adapter's layer comes and goes.
        child = dict(held.named_children()).get("base_layer", held)
        if has_forward(child):
            is_table = isinstance(child, torch.nn.Embedding)
            if not is_table and next(child.parameters(), None) is not None:
                yield child
        elif is_deep and not isinstance(child, torch.jit.ScriptModule):
            yield from callable_children(child, is_deep=True)
