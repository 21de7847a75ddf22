"""An attribute of one module that stands in for a method of its class."""

import types
from typing import Any, ClassVar

import torch

from offramp._optimize.compiler import Compiler
from offramp._torch import eager


class Method:
    """A copy or a pickle of the module gets one too, which compiles for itself."""

    name: ClassVar[str]

    def __init__(self, module: Any, compiler: Compiler) -> None:
        self.module, self.compiler = module, compiler
        self.replaced = vars(module).get(self.name)  # Another library may have been here first.

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has compiled, which is in its cached properties."""
        return {key: x for key, x in vars(self).items() if not hasattr(type(self), key)}

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __wrapped__(self) -> Any:
        """By this name `inspect` finds its signature."""
        return self.replaced or types.MethodType(getattr(type(self.module), self.name), self.module)

    @property
    def __code__(self) -> Any:
        """`torch.export` asks for it."""
        return getattr(type(self.module), self.name).__code__

    def original(self, *args: Any, **kwargs: Any) -> Any:
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return getattr(type(self.module), self.name)(self.module, *args, **kwargs)

    def install(self) -> None:
        vars(self.module)[self.name] = self

    def uninstall(self) -> None:
        """Unless another library has wrapped it since."""
        attributes = vars(self.module)
        if attributes.get(self.name) is self:
            del attributes[self.name]
            attributes.update({} if self.replaced is None else {self.name: self.replaced})


def is_watched() -> bool:
    """Whether something must see the model's own operators, as an export does."""
    return bool(
        eager.thread.is_eager
        or torch._C._len_torch_dispatch_stack()
        or torch.compiler.is_exporting()
        or torch._C._is_tracing()
        or torch.fx._symbolic_trace.is_fx_symbolic_tracing()
    )
